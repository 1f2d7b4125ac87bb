// The pool's memory, as the transport and the disk tier see it.
#pragma once

#include "store/session.h"
#include "store/tier/holder.h"

namespace npukit::store {

class PoolHolder final : public Holder {
 public:
  explicit PoolHolder(Session& session) : session_(session) {}

  std::vector<std::optional<Listing>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override;
  std::vector<Status> act(Action action, Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return session_.index.capacity(); }

 private:
  Session& session_;
};

}  // namespace npukit::store
