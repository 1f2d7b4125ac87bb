// Keeps a Store usable across fork(): a child gets a cache of its own on its first call.
#pragma once

#include "store/cache/cache.h"

namespace npukit {

namespace store {
class AgentElection;
}  // namespace store

class Store::Client {
 public:
  Client(StoreOptions options, std::shared_ptr<store::Cache> cache);
  ~Client();

  [[nodiscard]] const std::string& pool_name() const { return options_.pool; }

  [[nodiscard]] const std::string& namespace_name() const { return namespace_name_; }
  // A client that has named no namespace clears them all.
  [[nodiscard]] store::Removal::Of clears() const {
    return options_.space ? store::Removal::Of::Namespace : store::Removal::Of::Everything;
  }
  Result<std::unique_ptr<Client>> in_namespace(std::string_view name);

  Result<store::Cache*> cache() {
    if (fork_count_.load(std::memory_order_acquire) != fork_count()) [[unlikely]] {
      NPUKIT_TRY(reattach());
    }
    NPUKIT_TRY(cache_->pool.attachment->usable());
    return cache_.get();
  }

  // run(cache) gives one result for each of `count` items.
  template <typename Run>
  auto for_batch(std::size_t count, Run run) -> decltype(run(std::declval<store::Cache&>())) {
    using Results = decltype(run(std::declval<store::Cache&>()));
    const auto current = cache();
    return current ? run(**current) : Results(count, Failure(current.error()));
  }

  Status serve(const AgentOptions& options);

 private:
  struct Serving;

  Status reattach();
  void abandon_inherited_agent();

  StoreOptions options_;
  const std::string namespace_name_;
  std::shared_ptr<store::Cache> cache_;
  std::unique_ptr<Serving> serving_;
  std::atomic<std::uint32_t> fork_count_{fork_count()};
};

}  // namespace npukit
