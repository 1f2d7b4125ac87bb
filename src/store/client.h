// Keeps a Store usable across fork(): a child gets a session of its own on its first call.
#pragma once

#include "store/session.h"

namespace npukit {

namespace store {
class AgentPost;
class GvaSpace;
}  // namespace store

class Store::Client {
 public:
  Client(StoreOptions options, std::shared_ptr<store::Session> session);
  ~Client();

  [[nodiscard]] const std::string& pool_name() const { return options_.pool; }

  Result<store::Session*> session() {
    if (fork_count_.load(std::memory_order_acquire) != fork_count()) [[unlikely]] {
      NPUKIT_TRY(reattach());
    }
    NPUKIT_TRY(session_->attachment->usable());
    return session_.get();
  }

  // run(session) gives one result for each of `count` items.
  template <typename Run>
  auto for_batch(std::size_t count, Run run) -> decltype(run(std::declval<store::Session&>())) {
    using Results = decltype(run(std::declval<store::Session&>()));
    const auto current = session();
    return current ? run(**current) : Results(count, Failure(current.error()));
  }

  // run(session, results) changes the results of the items that fail.
  template <typename Run>
  std::vector<Status> for_statuses(std::size_t count, Run run) {
    return for_batch(count, [&](store::Session& current) {
      std::vector<Status> results(count);
      run(current, std::span(results));
      return results;
    });
  }

  Result<store::GvaSpace*> gvas();
  Status serve(const AgentOptions& options);

 private:
  struct Extras;

  Status reattach();
  void abandon_inherited_extras();

  StoreOptions options_;
  std::shared_ptr<store::Session> session_;
  std::unique_ptr<Extras> extras_;
  std::atomic<std::uint32_t> fork_count_{fork_count()};
};

}  // namespace npukit
