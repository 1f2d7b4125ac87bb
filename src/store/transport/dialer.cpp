#include "store/transport/dialer.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>

#include "base/errors.h"
#include "base/thread.h"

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

// getaddrinfo has no deadline, so it runs on a thread that nobody waits for.
struct Dialer::LookUp {
  Descriptor done = Descriptor::from([] { return eventfd(0, EFD_CLOEXEC); });
  std::mutex mutex;
  Result<std::vector<SocketAddress>> found;
};

Result<std::vector<SocketAddress>> Dialer::resolve(const Patience& patience) {
  if (!endpoint_.addresses.empty()) return endpoint_.addresses;
  std::unique_lock lock(mutex_);
  if (!look_up_) {
    auto begun = std::make_shared<LookUp>();
    if (!begun->done) return fail_errno(errno, "resolve " + endpoint_.host);
    start_thread("npukit-resolve", [begun, endpoint = endpoint_](const std::stop_token&) {
      auto found = endpoint.resolve();
      const std::scoped_lock result_lock(begun->mutex);
      begun->found = std::move(found);
      eventfd_write(begun->done.get(), 1);
    }).detach();
    look_up_ = std::move(begun);
  }
  const std::shared_ptr<LookUp> look_up = look_up_;
  lock.unlock();
  if (!wait_for(look_up->done.get(), POLLIN, patience)) {
    return fail(ErrorCode::Unreachable, "its name was not resolved in time");
  }
  const std::scoped_lock result_lock(look_up->mutex);
  return look_up->found;
}

Result<Descriptor> Dialer::connect(const Patience& patience) {
  const auto addresses = resolve(patience);
  if (!addresses && addresses.error().code == ErrorCode::Unreachable) {
    return Failure(addresses.error());
  }
  Error error = addresses ? Error{} : addresses.error();
  for (const SocketAddress& address : addresses.value_or(std::vector<SocketAddress>())) {
    auto socket = connect_to(address, patience);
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

Result<std::shared_ptr<Link>> Dialer::dial(const Patience& patience) {
  // A frozen agent's kernel still accepts, so that is no sign of life.
  const Patience once = patience.from_now();
  NPUKIT_ASSIGN(Descriptor socket, connect(once));
  auto link = std::make_shared<Link>(std::move(socket), longest_busy_);
  NPUKIT_TRY(introduce(link->channel(), credentials_, once));
  return link;
}

std::shared_ptr<Link> Links::take_idle() {
  const std::scoped_lock lock(mutex_);
  if (idle_.empty()) return nullptr;
  std::shared_ptr<Link> link = std::move(idle_.back());
  idle_.pop_back();
  return link;
}

Status Links::run(const std::shared_ptr<Link>& link, const Exchange& exchange, bool& was_stale) {
  link->begin_use();
  Status status = exchange(link);
  was_stale = !status && status.error().code == ErrorCode::Closed && !link->has_heard();
  if (link->end_use(status.has_value())) {
    const std::scoped_lock lock(mutex_);
    if (idle_.size() < most_idle_) idle_.push_back(link);
  }
  return status;
}

Status Links::use(const Patience& patience, const Exchange& exchange) {
  bool was_stale = false;
  if (const std::shared_ptr<Link> idle = take_idle()) {
    Status status = run(idle, exchange, was_stale);
    if (!was_stale) return status;
    const std::scoped_lock lock(mutex_);
    idle_.clear();  // The others are as old.
  }
  NPUKIT_ASSIGN(const std::shared_ptr<Link> fresh, dialer_.dial(patience));
  return run(fresh, exchange, was_stale);
}

}  // namespace npukit::store::transport
