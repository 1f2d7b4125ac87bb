#include "store/client.h"

#include <pthread.h>

#include <mutex>

#include "base/interruption.h"
#include "store/agent/election.h"

namespace npukit {
namespace {

using store::Cache;
using Mode = store::AttachOptions::Mode;

// Guards attaching afresh after a fork, and is never copied into a child while held.
std::mutex& reattach_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace

// The agent has threads, which a forked child does not.
struct Store::Client::Serving {
  std::mutex mutex;
  std::unique_ptr<store::AgentElection> agent;
};

Store::Client::Client(StoreOptions options, std::shared_ptr<Cache> cache)
    : options_(std::move(options)),
      namespace_name_(options_.space.value_or(std::string(kDefaultNamespace))),
      cache_(std::move(cache)),
      serving_(std::make_unique<Serving>()) {
  options_.pool = cache_->pool.attachment->name();
  reattach_mutex();
}

Store::Client::~Client() { abandon_inherited_agent(); }

void Store::Client::abandon_inherited_agent() {
  if (cache_->inherited()) std::ignore = serving_.release();
}

Result<std::unique_ptr<Store::Client>> Store::Client::in_namespace(std::string_view name) {
  NPUKIT_ASSIGN(const Cache* const own, cache());
  NPUKIT_ASSIGN(std::shared_ptr<Cache> other, own->in_namespace(name));
  StoreOptions options = options_;
  options.space = name;
  return std::make_unique<Client>(std::move(options), std::move(other));
}

Status Store::Client::serve(const AgentOptions& options) {
  NPUKIT_TRY(cache());
  const std::scoped_lock lock(serving_->mutex);
  if (serving_->agent) {
    return fail(ErrorCode::Busy, "this client serves pool '{}' already", options_.pool);
  }
  NPUKIT_ASSIGN(serving_->agent, store::AgentElection::enter(cache_, options));
  return {};
}

Status Store::Client::reattach() {
  const std::scoped_lock lock(reattach_mutex());
  // The check needs Python's lock, and a thread that forks holds that while it waits for ours.
  const InterruptScope uninterrupted;
  if (!cache_->inherited()) return {};
  StoreOptions joining = options_;
  joining.lend = 0;  // The parent has lent already.
  auto fresh = Cache::open(joining, Mode::Join);
  if (!fresh && fresh.error().code == ErrorCode::NotFound) {
    // The parent may have left and taken the pool with it. But a kept pool goes only on purpose.
    if (!options_.create || store::asks_to_keep(options_)) {
      return store::pool_destroyed(options_.pool);
    }
    fresh = Cache::open(options_, Mode::JoinOrCreate);
  }
  NPUKIT_TRY(fresh);
  abandon_inherited_agent();
  cache_ = std::move(*fresh);
  serving_ = std::make_unique<Serving>();
  fork_count_.store(fork_count(), std::memory_order_release);
  return {};
}

}  // namespace npukit
