// The values that peers have pinned. Ranges of them can be read after their keys have been removed,
// sent to disk or given other values, and on any connection.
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
  std::shared_ptr<const void> add(std::string_view key, Held value) {
    const std::scoped_lock lock(mutex_);
    if (values_.size() >= sweep_at_) {
      std::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = kFirstSweep + 2 * values_.size();
    }
    std::weak_ptr<const Held>& known = values_[{value.serial, std::string(key)}];
    std::shared_ptr<const Held> pinned = known.lock();
    if (!pinned) known = pinned = std::make_shared<const Held>(std::move(value));
    return pinned;
  }

  std::optional<Held> find(std::string_view key, std::uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    const auto known = values_.find({serial, std::string(key)});
    const auto pinned = known == values_.end() ? nullptr : known->second.lock();
    if (!pinned) return std::nullopt;
    return Held{pinned, pinned->pieces, pinned->size, serial};
  }

 private:
  static constexpr std::size_t kFirstSweep = 1024;

  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, std::string>, std::weak_ptr<const Held>> values_;
  std::size_t sweep_at_ = kFirstSweep;
};

}  // namespace npukit::store::transport
