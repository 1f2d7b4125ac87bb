// A backend with one value, which has space for small ones and forgets them.
#pragma once

#include "base/errors.h"
#include "store/core/backend.h"

namespace npukit::fuzz {

class SmallMemory final : public store::Backend {
 public:
  static constexpr std::string_view kKey = "key";
  static constexpr std::string_view kValue = "in two pieces";

  std::vector<std::optional<store::CopyInfo>> describe(store::Keys keys) override {
    std::vector<std::optional<store::CopyInfo>> listings(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] == kKey) listings[i] = {kValue.size(), 1};
    }
    return listings;
  }

  std::vector<std::optional<store::Held>> hold(store::Keys keys,
                                               store::Purpose /*purpose*/) override {
    std::vector<std::optional<store::Held>> held(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] != kKey) continue;
      held[i] = {nullptr, {{&kValue[0], 2}, {&kValue[2], kValue.size() - 2}}, kValue.size(), 1};
    }
    return held;
  }

  std::vector<Result<store::Incoming>> reserve(store::Keys /*keys*/,
                                               std::span<const std::uint64_t> sizes) override {
    std::vector<Result<store::Incoming>> rooms(sizes.size(), fail(ErrorCode::NoSpace, "no room"));
    for (std::size_t i = 0; i < sizes.size(); ++i) {
      if (sizes[i] > capacity()) continue;
      const auto room = std::make_shared<std::vector<char>>(sizes[i]);
      rooms[i] = store::Incoming{room, {{room->data(), room->size()}}};
    }
    return rooms;
  }

  std::vector<Status> commit(std::span<const store::Incoming> values) override {
    return std::vector<Status>(values.size());
  }
  std::vector<Status> remove(store::Removals removals, store::RemovalScope /*scope*/) override {
    return std::vector<Status>(removals.size());
  }
  std::vector<Status> act(store::Action /*action*/, store::Keys keys) override {
    return std::vector<Status>(std::max<std::size_t>(keys.size(), 1));
  }
  [[nodiscard]] std::uint64_t capacity() const override { return 8192; }
};

}  // namespace npukit::fuzz
