// Remembers the values that other hosts have copied from this one. When such a key is put again,
// the earlier put is removed from the cluster, so that no host goes on reading its copy.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <unordered_map>

#include "store/cache/change_stream.h"

namespace npukit::store {

// It is thread-safe.
class CopiedValues {
 public:
  // It must come before the other host fetches the value.
  void add(const Digest& key, WallTime put_at);
  // Subscribes to the change stream.
  void apply(std::span<const Event> events);
  // Waits for the removals that later puts call for. It returns none once it is stopped.
  std::vector<Removal> next_removals(const std::stop_token& stop);

 private:
  std::mutex mutex_;
  std::condition_variable_any has_removals_;
  std::unordered_map<Digest, WallTime, Digest::Hash> put_at_;
  std::deque<Digest> oldest_first_;
  std::vector<Removal> removals_;
};

}  // namespace npukit::store
