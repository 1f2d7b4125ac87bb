#include "store/agent/copy_table.h"

namespace npukit::store {

std::optional<CopyInfo> CopyTable::OwnCopies::info() const {
  if (memory_size != kAbsent) return CopyInfo{memory_size, serial, TierKind::Memory, memory_put_at};
  if (disk_size != kAbsent) return CopyInfo{disk_size, 0, TierKind::Disk, disk_put_at};
  return std::nullopt;
}

void CopyTable::flush() {
  if (registrar_ != nullptr && !changes_.empty()) registrar_->update(changes_);
  changes_.clear();
}

void CopyTable::report_to(Registrar* registrar) {
  constexpr std::size_t kChangesPerUpdate = 4096;
  const std::scoped_lock lock(mutex_);
  registrar_ = registrar;
  if (registrar == nullptr) return;
  for (const auto& [key, copies] : copies_) {
    changes_.push_back({key, copies.info()});
    if (changes_.size() == kChangesPerUpdate) flush();
  }
  flush();
}

void CopyTable::apply(std::span<const Event> events) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [digest, copy, is_present, key] : events) {
    const auto entry = copies_.try_emplace(digest).first;
    OwnCopies& copies = entry->second;
    const std::optional<CopyInfo> before = copies.info();
    if (copy.tier == TierKind::Disk) {
      copies.disk_size = is_present ? copy.size : kAbsent;
      copies.disk_put_at = copy.put_at;
    } else if (is_present) {
      copies.memory_size = copy.size;
      copies.serial = copy.serial;
      copies.memory_put_at = copy.put_at;
    } else if (copies.serial == copy.serial) {
      copies.memory_size = kAbsent;
    }
    const std::optional<CopyInfo> after = copies.info();
    if (after != before) changes_.push_back({digest, after});
    if (!after) copies_.erase(entry);
  }
  flush();
}

}  // namespace npukit::store
