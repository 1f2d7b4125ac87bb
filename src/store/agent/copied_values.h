// Remembers the values that other hosts have copied from this one, and tells when such a key is put
// again. Those hosts would go on reading their copies.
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
  // Waits for full keys that have been put again. It returns none once it is stopped.
  std::vector<std::string> next_replaced(const std::stop_token& stop);

 private:
  std::mutex mutex_;
  std::condition_variable_any has_replaced_;
  std::unordered_map<Digest, WallTime, Digest::Hash> put_at_;
  std::deque<Digest> oldest_first_;
  std::vector<std::string> replaced_;
};

}  // namespace npukit::store
