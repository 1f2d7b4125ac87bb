#include "store/agent/hot_copies.h"

#include <unordered_set>

#include "store/cache/hot_keys.h"
#include "store/cache/ranking.h"

namespace npukit::store {
namespace {

// Copies push out other values only while they take less than this part of the pool.
constexpr std::uint64_t kPoolPerCopies = 4;
constexpr std::size_t kMaxRememberedCopies = 65536;
constexpr std::chrono::seconds kCopyCheckInterval{1};
constexpr std::size_t kCopiesPerCheck = 256;

}  // namespace

void HotCopies::run(const std::stop_token& stop) {
  PlacementState& state = pool_.control.placement;
  const std::stop_callback wake(stop, [&] {
    ++state.hot_keys_added;
    futex_wake(state.hot_keys_added);
  });
  Deadline next_check = Clock::now() + kCopyCheckInterval;
  for (std::uint32_t taken = state.hot_keys_added - 1;;) {
    const std::uint32_t added = state.hot_keys_added;
    if (stop.stop_requested()) return;
    if (Clock::now() >= next_check) {
      forget_gone();
      follow_later_puts();
      next_check = Clock::now() + kCopyCheckInterval;
    } else if (std::exchange(taken, added) == added) {
      futex_wait(state.hot_keys_added, added, Clock::time_to_block(next_check));
      continue;
    }
    const std::vector<std::string> keys = take_hot_keys(state);
    const std::uint64_t share = host_.capacity() / kPoolPerCopies;
    add(std::vector<std::string_view>(keys.begin(), keys.end()),
        std::max(free_memory(pool_), share - std::min(share, bytes_)));
  }
}

void HotCopies::add(Keys keys, std::uint64_t bytes) {
  if (bytes == 0 || !copier_.is_in_touch()) return;
  const WallTime began = pool_.clock.tick();
  const auto own = host_.describe(keys);
  std::unordered_set<std::string_view> seen;
  const auto wanted = pick(keys, indices_where(keys.size(), [&](std::uint32_t i) {
                             return !own[i] && seen.insert(keys[i]).second;
                           }));
  std::vector<ValueCopier::Original> originals = copier_.locate(wanted);
  for (ValueCopier::Original& original : originals) {
    const std::uint64_t space = space_for(original.info.size);
    if (space > bytes) original.host = nullptr;
    if (original.host) bytes -= space;
  }
  copy(originals, wanted, ValueCopier::Older::Stays, began);
}

// A value that was put here since `began` is no copy.
void HotCopies::copy(std::span<const ValueCopier::Original> originals, Keys keys,
                     ValueCopier::Older older, WallTime began) {
  copier_.copy(originals, keys, older);
  const auto own = host_.describe(keys);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!originals[i].host || !own[i] || own[i]->put_at > began) continue;
    copies_.push_back({std::string(keys[i]), own[i]->put_at});
    bytes_ += space_for(own[i]->size);
  }
  while (copies_.size() > kMaxRememberedCopies) copies_.pop_front();
}

void HotCopies::forget_gone() {
  std::vector<std::string_view> keys;
  keys.reserve(copies_.size());
  for (const Copy& copy : copies_) keys.push_back(copy.key);
  const auto own = host_.describe(keys);
  std::deque<Copy> kept;
  std::unordered_set<Digest, Digest::Hash> seen;
  bytes_ = 0;
  for (std::size_t i = 0; i < own.size(); ++i) {
    if (!own[i] || own[i]->put_at != copies_[i].put_at) continue;
    if (!seen.insert(Digest::of(keys[i])).second) continue;
    if (own[i]->tier == TierKind::Memory) bytes_ += space_for(own[i]->size);
    kept.push_back(std::move(copies_[i]));
  }
  copies_ = std::move(kept);
}

// A put tells no other host, so each copy in turn is compared with the directory.
void HotCopies::follow_later_puts() {
  const std::size_t count = std::min(copies_.size(), kCopiesPerCheck);
  if (count == 0 || !copier_.is_in_touch()) return;
  const WallTime began = pool_.clock.tick();
  std::ranges::rotate(copies_, copies_.begin() + static_cast<std::ptrdiff_t>(count));
  const std::size_t first = copies_.size() - count;
  std::vector<std::string> texts;
  texts.reserve(count);
  for (std::size_t i = 0; i < count; ++i) texts.push_back(copies_[first + i].key);
  const std::vector<std::string_view> keys(texts.begin(), texts.end());
  std::vector<ValueCopier::Original> originals = copier_.locate(keys);
  for (std::size_t i = 0; i < count; ++i) {
    if (originals[i].info.put_at <= copies_[first + i].put_at + kSamePutNs)
      originals[i].host = nullptr;
  }
  copy(originals, keys, ValueCopier::Older::IsReplaced, began);
}

}  // namespace npukit::store
