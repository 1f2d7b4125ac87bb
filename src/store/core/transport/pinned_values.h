// Holds the values that peers have pinned, by serial. Their ranges stay readable on any connection,
// even after their keys have been removed or given other values.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "store/core/backend.h"

namespace npukit::store::transport {

// It is thread-safe. It must outlive its pins.
class PinnedValues {
 public:
  // The value can be found for as long as the result lives.
  std::shared_ptr<const void> add(std::string_view key, Held value) {
    std::unique_lock lock(mutex_);
    const auto at = values_.try_emplace({value.serial, std::string(key)}).first;
    if (at->second.pins++ == 0) at->second.value = std::move(value);
    lock.unlock();
    return {&at->second, [this, at](const void*) { unpin(at); }};
  }

  std::optional<Held> find(std::string_view key, std::uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    for (auto at = values_.lower_bound({serial, {}}); at != values_.end(); ++at) {
      if (at->first.first != serial) break;
      if (at->first.second == key) return at->second.value;
    }
    return std::nullopt;
  }

 private:
  struct PinnedValue {
    Held value;
    std::size_t pins = 0;
  };
  using Values = std::map<std::pair<std::uint64_t, std::string>, PinnedValue>;

  // It erases at once, since small entries that linger keep serving threads' heaps from shrinking.
  void unpin(Values::iterator at) {
    Values::node_type last;  // The pin is dropped after the mutex is released.
    const std::scoped_lock lock(mutex_);
    if (--at->second.pins == 0) last = values_.extract(at);
  }

  std::mutex mutex_;
  Values values_;
};

}  // namespace npukit::store::transport
