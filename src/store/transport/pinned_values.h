// The values that peers have pinned, by write id. Their ranges stay readable on any connection,
// even after their keys have been removed or given other values.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "store/tier/holder.h"

namespace npukit::store::transport {

// Thread-safe.
class PinnedValues {
 public:
  // The value can be found for as long as the result lives.
  std::shared_ptr<const Held> add(std::string_view key, Held value) {
    const std::scoped_lock lock(mutex_);
    if (values_.size() >= limit_) {
      std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
      limit_ = std::max(kLeastLimit, 2 * values_.size());
    }
    std::weak_ptr<const Held>& known = values_[{value.serial, std::string(key)}];
    std::shared_ptr<const Held> shared = known.lock();
    if (!shared) known = shared = std::make_shared<Held>(std::move(value));
    return shared;
  }

  std::optional<Held> find(std::string_view key, std::uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    for (auto at = values_.lower_bound({serial, {}}); at != values_.end(); ++at) {
      if (at->first.first != serial) break;
      const std::shared_ptr<const Held> value =
          at->first.second == key ? at->second.lock() : nullptr;
      if (value) return *value;
    }
    return std::nullopt;
  }

 private:
  static constexpr std::size_t kLeastLimit = 4096;

  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, std::string>, std::weak_ptr<const Held>> values_;
  std::size_t limit_ = kLeastLimit;
};

}  // namespace npukit::store::transport
