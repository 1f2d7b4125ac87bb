#include "store/core/transport/dialer.h"

#include <unistd.h>

#include <cerrno>

#include "base/errors.h"

namespace npukit::store::transport {
namespace {

// Anyone may have made a socket in a shared folder.
Status check_owner(int socket) {
  ucred owner{};
  socklen_t size = sizeof owner;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &owner, &size) != 0) {
    return fail_errno(errno, "learn who listens on the socket");
  }
  if (owner.uid == geteuid() || owner.uid == 0) return {};
  return fail(ErrorCode::PermissionDenied, "it belongs to another user (uid {})", owner.uid);
}

}  // namespace

Result<std::vector<SocketAddress>> Dialer::resolve(const Timeouts& timeouts) {
  if (!endpoint_.addresses.empty()) return endpoint_.addresses;
  std::unique_lock lock(mutex_);
  if (!look_up_) {
    NPUKIT_ASSIGN(look_up_, net::LookUp::start(endpoint_));
  }
  const std::shared_ptr<net::LookUp> look_up = look_up_;
  lock.unlock();
  return look_up->wait(timeouts);
}

Result<ParentDescriptor> Dialer::connect(const Timeouts& timeouts) {
  const auto addresses = resolve(timeouts);
  if (!addresses && addresses.error().code == ErrorCode::Unreachable) {
    return Failure(addresses.error());
  }
  Error error = addresses ? Error{} : addresses.error();
  for (const SocketAddress& address : addresses.value_or(std::vector<SocketAddress>())) {
    if (credentials_.is_user_secret && !address.is_loopback()) {
      error = {ErrorCode::PermissionDenied, "it is beyond loopback, and this end has no secret"};
      continue;
    }
    auto socket = connect_to(address, timeouts);
    if (socket && address.is_unix() && !credentials_.prove_anything()) {
      NPUKIT_TRY(check_owner(socket->get()));
    }
    if (socket) return socket;
    error = std::move(socket.error());
  }
  const std::scoped_lock lock(mutex_);
  look_up_.reset();
  return Failure(std::move(error));
}

Result<std::shared_ptr<Link>> Dialer::dial(const Timeouts& timeouts) {
  // A frozen agent's kernel still accepts, so connecting does not restart the timeout.
  const Timeouts once = timeouts.from_now();
  NPUKIT_ASSIGN(ParentDescriptor socket, connect(once));
  auto link = std::make_shared<Link>(std::move(socket), busy_timeout_);
  NPUKIT_TRY(introduce(link->channel(), credentials_, once));
  return link;
}

std::shared_ptr<Link> LinkPool::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::shared_ptr<Link> link = std::move(idle_.back());
  idle_.pop_back();
  return link;
}

Status LinkPool::run(const std::shared_ptr<Link>& link, const Exchange& exchange, bool& was_stale) {
  link->begin_use();
  Status status = exchange(link);
  was_stale = !status && status.error().code == ErrorCode::Closed && !link->has_heard();
  if (link->end_use(status.has_value())) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < max_idle_) idle_.push_back(link);
  }
  return status;
}

Status LinkPool::use(const Timeouts& timeouts, const Exchange& exchange) {
  bool was_stale = false;
  if (const std::shared_ptr<Link> idle = take_idle()) {
    Status status = run(idle, exchange, was_stale);
    if (!was_stale) return status;
    const std::scoped_lock lock(mutex_);
    idle_.clear();  // The others are as old.
  }
  NPUKIT_ASSIGN(const std::shared_ptr<Link> fresh, dialer_.dial(timeouts));
  return run(fresh, exchange, was_stale);
}

}  // namespace npukit::store::transport
