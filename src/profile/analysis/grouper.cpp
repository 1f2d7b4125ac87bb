#include "profile/analysis/grouper.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <utility>

namespace npukit::profile {
namespace {

std::string clean_shapes(std::string_view text) {
  std::string shapes(text);
  std::erase_if(shapes, [](char c) { return c == '"' || c == ' '; });
  return clean_text(shapes);
}

// Flattened, so that the processor learns the usual length of each text separately.
[[gnu::flatten]] std::uint64_t digest_of(const Entry& entry) {
  std::uint64_t digest = 0;
  const auto add = [&](std::string_view text) {
    constexpr std::uint64_t kOdd = 0x9E3779B97F4A7C15;
    digest = digest * kOdd + (text.empty() ? 0 : XXH3_64bits(text.data(), text.size()));
  };
  add(entry.name);
  add(entry.op_type);
  add(entry.core);
  add(entry.shapes);
  return digest;
}

}  // namespace

std::uint32_t Grouper::add(const Entry& entry) {
  const Digest digest = digest_of(entry);
  std::uint32_t group = slot_for(digest).group;
  if (group == Slot::kFree) group = add_group(entry, digest);
  groups[group].totals += {entry.count, static_cast<double>(entry.time), entry.longest};
  return group;
}

Grouper::Slot& Grouper::slot_for(Digest digest) {
  for (std::size_t at = digest;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.digest == digest || slot.group == Slot::kFree) return slot;
  }
}

std::uint32_t Grouper::add_group(const Entry& entry, Digest digest) {
  if (2 * groups.size() == slots_.size()) {
    for (const Slot& old : std::exchange(slots_, std::vector<Slot>(2 * slots_.size()))) {
      if (old.group != Slot::kFree) slot_for(old.digest) = old;
    }
  }
  const auto group = static_cast<std::uint32_t>(groups.size());
  slot_for(digest) = {digest, group};
  Group& added = groups.emplace_back(Group{clean_text(entry.name), clean_text(entry.op_type),
                                           clean_text(entry.core), clean_shapes(entry.shapes)});
  added.role = role_of(added.core, added.name, added.op_type);
  return group;
}

}  // namespace npukit::profile
