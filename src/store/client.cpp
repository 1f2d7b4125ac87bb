#include "store/client.h"

#include <pthread.h>

#include <mutex>

#include "base/interruption.h"
#include "store/agent/post.h"
#include "store/gva/gva_space.h"

namespace npukit {
namespace {

using store::Session;
using Mode = store::AttachOptions::Mode;

// Guards attaching afresh after a fork, and is never copied into a child while held.
std::mutex& reattach_mutex() {
  static std::mutex mutex;
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, [] { mutex.unlock(); });
  return mutex;
}

}  // namespace

// What a client runs on top of its session, with threads that a forked child does not have.
struct Store::Client::Extras {
  explicit Extras(std::shared_ptr<Session> session) : gvas(std::move(session)) {}

  store::GvaSpace gvas;
  std::mutex mutex;
  std::unique_ptr<store::AgentPost> agent;
};

Store::Client::Client(StoreOptions options, std::shared_ptr<Session> session)
    : options_(std::move(options)),
      session_(std::move(session)),
      extras_(std::make_unique<Extras>(session_)) {
  options_.pool = session_->attachment->name();
  reattach_mutex();
}

Store::Client::~Client() { abandon_inherited_extras(); }

void Store::Client::abandon_inherited_extras() {
  if (session_->inherited()) std::ignore = extras_.release();
}

Result<store::GvaSpace*> Store::Client::gvas() {
  NPUKIT_TRY(session());
  return &extras_->gvas;
}

Status Store::Client::serve(const AgentOptions& options) {
  NPUKIT_TRY(session());
  const std::scoped_lock lock(extras_->mutex);
  if (extras_->agent) {
    return fail(ErrorCode::Busy, "this client serves pool '{}' already", options_.pool);
  }
  NPUKIT_ASSIGN(extras_->agent, store::AgentPost::apply(session_, options));
  return {};
}

Status Store::Client::reattach() {
  const std::scoped_lock lock(reattach_mutex());
  // The check needs Python's lock, and a thread that forks holds that while it waits for ours.
  const InterruptScope uninterrupted;
  if (!session_->inherited()) return {};
  StoreOptions joining = options_;
  joining.lend = 0;  // The parent has lent already.
  auto fresh = Session::open(joining, Mode::Join);
  if (!fresh && fresh.error().code == ErrorCode::NotFound) {
    // The parent may have left and taken the pool with it. But a kept pool goes only on purpose.
    if (!options_.create || store::asks_to_keep(options_)) {
      return store::pool_destroyed(options_.pool);
    }
    fresh = Session::open(options_, Mode::JoinOrCreate);
  }
  NPUKIT_TRY(fresh);
  abandon_inherited_extras();
  session_ = std::move(*fresh);
  extras_ = std::make_unique<Extras>(session_);
  fork_count_.store(fork_count(), std::memory_order_release);
  return {};
}

}  // namespace npukit
