#include "store/agent/tombstone_reader.h"

#include "base/log.h"
#include "store/tiers/disk/tombstones.h"

namespace npukit::store {

Status TombstoneReader::apply() {
  if (!are_due()) return {};
  const std::scoped_lock lock(mutex_);
  const std::uint64_t end = control_.tombstones.end();
  std::vector<Digest> keys;
  if (!control_.tombstones.read(control_.tombstones_applied.load(), end, [&](const auto& record) {
        keys.push_back({record[0], record[1]});
      })) {
    log(LogLevel::Warning,
        "too many keys were removed while the agent was away, so its disk is emptied");
    keys = {kAllKeys};
  }
  NPUKIT_TRY(forget(std::move(keys)));
  control_.tombstones_applied.store(end);
  return {};
}

Status TombstoneReader::forget(std::vector<Digest> keys) {
  std::ranges::copy(read_tombstones(folder_), std::back_inserter(keys));
  if (keys.empty()) return {};
  NPUKIT_TRY(std::ranges::count(keys, kAllKeys) != 0 ? disk_.forget_all() : disk_.forget(keys));
  delete_tombstones(folder_);
  return {};
}

}  // namespace npukit::store
