#include "store/agent/late_removals.h"

#include "base/log.h"
#include "store/cluster/removals.h"

namespace npukit::store {

Status LateRemovals::apply() {
  if (!are_due()) return {};
  const std::scoped_lock lock(mutex_);
  const std::uint64_t end = board_.removals.end();
  std::vector<Digest> keys;
  if (!board_.removals.read(board_.removals_applied.load(), end,
                            [&](const auto& note) { keys.push_back({note[0], note[1]}); })) {
    log(LogLevel::Warning,
        "too many keys were removed while the agent was away, so its disk is emptied");
    keys = {kAllKeys};
  }
  NPUKIT_TRY(forget(std::move(keys)));
  board_.removals_applied.store(end);
  return {};
}

Status LateRemovals::forget(std::vector<Digest> keys) {
  std::ranges::copy(read_word_of_removal(folder_), std::back_inserter(keys));
  if (keys.empty()) return {};
  NPUKIT_TRY(std::ranges::count(keys, kAllKeys) != 0 ? disk_.forget_all() : disk_.forget(keys));
  discard_word_of_removal(folder_);
  return {};
}

}  // namespace npukit::store
