#pragma once

#include "store/cache/cache.h"
#include "store/core/backend.h"

namespace npukit::store {

// Serves all namespaces of the cache's pool.
class PoolBackend final : public Backend {
 public:
  explicit PoolBackend(Cache& cache) : cache_(cache) {}

  std::vector<std::optional<CopyInfo>> describe(Keys keys) override;
  std::vector<std::optional<Held>> hold(Keys keys, Purpose purpose) override;
  std::vector<Result<Incoming>> reserve(Keys keys, std::span<const std::uint64_t> sizes) override;
  std::vector<Status> commit(std::span<const Incoming> values) override;
  std::vector<Status> remove(Removals removals, RemovalScope scope) override;
  std::vector<Status> retain(Keys keys, std::chrono::milliseconds duration) override;
  Listing list(Keys keys, std::uint64_t page) override;
  std::vector<Status> act(Action action, Keys keys) override;
  [[nodiscard]] std::uint64_t capacity() const override { return cache_.pool.index.capacity(); }

 private:
  std::vector<EntryId> ranked_page(std::uint64_t page);

  Cache& cache_;
  std::mutex mutex_;
  std::vector<EntryId> ranked_;  // The pages of a listing are all cut from this.
  Deadline next_ranking_;
};

}  // namespace npukit::store
