// A tier in this process's heap. It shows all that a new tier needs.
#pragma once

#include <cstring>
#include <map>
#include <mutex>

#include "store/core/copy/plan.h"
#include "store/core/tier.h"

namespace npukit::test {

class MemoryTier final : public store::Tier {
 public:
  void add(const std::string& key, std::vector<std::byte> bytes) {
    const std::scoped_lock lock(mutex_);
    values_[key] = std::make_shared<Value>(Value{std::move(bytes), ++last_serial_});
  }

  bool is_active() override { return true; }

  void locate(const store::LookUpRequest& request, store::Locations& found) override {
    for (std::uint32_t i = 0; i < request.keys.size(); ++i) {
      if (const auto value = find(request.keys[i])) {
        found.add({i, this, source_.get(), {value->bytes.size(), value->serial}});
      }
    }
  }

  store::Statuses read(store::Source&, std::span<const store::ReadRequest> reads) override {
    store::Statuses results;
    for (const store::ReadRequest& one : reads) results.push_back(read_one(one));
    return results;
  }

  std::vector<Result<store::RemotePin>> pin(store::Source&, store::Keys keys,
                                            std::chrono::milliseconds) override {
    std::vector<Result<store::RemotePin>> pins(keys.size(), store::no_such_key());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      const auto value = find(keys[i]);
      if (!value) continue;
      const std::scoped_lock lock(mutex_);
      pinned_[value->serial] = value;
      pins[i] = store::RemotePin{value, value->bytes.size(), value->serial};
    }
    return pins;
  }

  store::Statuses move(store::Keys, store::TierKind) override { return {}; }

  // Its values are older than any removal, since only the test adds them.
  store::Statuses remove(store::Removals removals, store::RemovalScope) override {
    const std::scoped_lock lock(mutex_);
    store::Statuses results;
    for (const store::Removal& removal : removals) {
      const auto count = std::erase_if(values_, [&](const auto& value) {
        return removal.of != store::Removal::Of::Key ||
               store::Digest::of({0, value.first}) == removal.target;
      });
      results.push_back(count != 0 ? Status() : store::no_such_key());
    }
    return results;
  }

 private:
  struct Value {
    std::vector<std::byte> bytes;
    std::uint64_t serial;
  };

  std::shared_ptr<const Value> find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    const auto found = values_.find(std::string(key));
    return found == values_.end() ? nullptr : found->second;
  }

  std::shared_ptr<const Value> find_pinned(std::uint64_t serial) {
    const std::scoped_lock lock(mutex_);
    return pinned_[serial].lock();
  }

  Status read_one(const store::ReadRequest& read) {
    const auto value = read.from ? find_pinned(read.from->serial) : find(read.key);
    if (!value) return store::no_such_key();
    NPUKIT_ASSIGN(const std::uint64_t size, store::total_size(read.pieces));
    std::uint64_t at = read.from ? read.from->offset : 0;
    if (read.from ? at + size > value->bytes.size() : size != value->bytes.size()) {
      return store::size_mismatch(value->bytes.size(), size);
    }
    for (const Piece& piece : read.pieces) {
      std::memcpy(piece.data, value->bytes.data() + std::exchange(at, at + piece.size), piece.size);
    }
    return {};
  }

  const std::shared_ptr<store::Source> source_ = std::make_shared<store::Source>(true, 0, 0);
  std::mutex mutex_;
  std::uint64_t last_serial_ = 0;
  std::map<std::string, std::shared_ptr<const Value>> values_;
  std::map<std::uint64_t, std::weak_ptr<const Value>> pinned_;
};

}  // namespace npukit::test
