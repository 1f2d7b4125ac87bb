#include "store/agent/catalogue.h"

namespace npukit::store {

std::optional<Listing> Catalogue::Copies::listing() const {
  if (memory_size != kAbsent) return Listing{memory_size, serial, Tier::Memory};
  if (disk_size != kAbsent) return Listing{disk_size, 0, Tier::Disk};
  return std::nullopt;
}

template <typename Edit>
void Catalogue::edit(const Digest& key, Edit apply) {
  const auto at = copies_.try_emplace(key).first;
  const std::optional<Listing> before = at->second.listing();
  apply(at->second);
  const std::optional<Listing> after = at->second.listing();
  if (after != before) changes_.push_back({key, after});
  if (!after) copies_.erase(at);
}

void Catalogue::flush() {
  if (registrar_ != nullptr && !changes_.empty()) registrar_->update(changes_);
  changes_.clear();
}

void Catalogue::report_to(Registrar* registrar) {
  constexpr std::size_t kChangesPerUpdate = 4096;
  const std::scoped_lock lock(mutex_);
  registrar_ = registrar;
  if (registrar == nullptr) return;
  for (const auto& [key, copies] : copies_) {
    changes_.push_back({key, copies.listing()});
    if (changes_.size() == kChangesPerUpdate) flush();
  }
  flush();
}

void Catalogue::memory_changed(std::span<const Movement> movements) {
  const std::scoped_lock lock(mutex_);
  for (const Movement& movement : movements) {
    edit(movement.digest, [&](Copies& copies) {
      if (!movement.key.empty()) {
        copies.memory_size = movement.size;
        copies.serial = movement.serial;
      } else if (copies.serial == movement.serial) {
        copies.memory_size = kAbsent;
      }
    });
  }
  flush();
}

void Catalogue::disk_changed(const Digest& key, std::optional<std::uint64_t> size) {
  const std::scoped_lock lock(mutex_);
  edit(key, [&](Copies& copies) { copies.disk_size = size.value_or(kAbsent); });
  flush();
}

}  // namespace npukit::store
