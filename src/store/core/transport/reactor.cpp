#include "store/core/transport/reactor.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "base/errors.h"
#include "base/log.h"

namespace npukit::store::transport {
namespace {

constexpr std::uint64_t kStopId = 0;
constexpr std::uint64_t kListenerId = 1;
// These serve handshakes and look-ups while every slot is taken.
constexpr unsigned kSpareWorkers = 16;
constexpr unsigned kMinIdleWorkers = 2;
constexpr int kAcceptsPerTurn = 16;
constexpr std::chrono::seconds kLogInterval{1};

}  // namespace

Reactor::Reactor(const ServerOptions& options, Credentials credentials,
                 std::unique_ptr<Listener> listener, Backend& backend)
    : credentials_(std::move(credentials)),
      max_requests_(options.max_requests),
      listener_(std::move(listener)),
      state_{.backend = backend, .timeouts = {options.stall}, .offers_ucx = options.ucx},
      table_(options.max_peers, options.max_handshakes) {}

Reactor::~Reactor() {
  is_stopping_ = true;
  eventfd_write(stop_.get(), 1);
  table_.close();
  threads_.join();
}

Status Reactor::start() {
  epoll_ = ParentDescriptor::from([] { return epoll_create1(EPOLL_CLOEXEC); });
  if (epoll_) stop_ = ParentDescriptor::from([] { return eventfd(0, EFD_CLOEXEC); });
  epoll_event stop{.events = EPOLLIN, .data = {.u64 = kStopId}};
  if (!stop_ || epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, stop_.get(), &stop) != 0) {
    return fail_errno(errno, "make an epoll set");
  }
  NPUKIT_TRY(watch(EPOLL_CTL_ADD, listener_->get(), kListenerId, POLLIN));
  if (!add_worker() || !threads_.start("npukit-timer", [this] { run_timer(); })) {
    return fail(ErrorCode::System, "cannot start a thread to serve peers");
  }
  return {};
}

ServerStats Reactor::stats() const {
  return {table_.size(), refused_, state_.sent_bytes, state_.received_bytes, state_.ucx_bytes};
}

Status Reactor::watch(int operation, int descriptor, std::uint64_t id, short events) const {
  epoll_event event{.events = EPOLLONESHOT | (events == POLLOUT ? EPOLLOUT : EPOLLIN),
                    .data = {.u64 = id}};
  if (epoll_ctl(epoll_.get(), operation, descriptor, &event) == 0) return {};
  return fail_errno(errno, "watch a socket");
}

bool Reactor::add_worker() {
  ++idle_workers_;
  if (++workers_ <= max_requests_ + kSpareWorkers &&
      threads_.start("npukit-serve", [this] { work(); })) {
    return true;
  }
  --workers_;
  --idle_workers_;
  return false;
}

void Reactor::work() {
  while (!is_stopping_) {
    epoll_event event{};
    const int count =
        epoll_wait(epoll_.get(), &event, 1, std::chrono::milliseconds(kIdleThreadLife).count());
    if (count == 0) {
      unsigned idle = idle_workers_;
      if (idle > kMinIdleWorkers && idle_workers_.compare_exchange_strong(idle, idle - 1)) break;
    }
    if (count != 1 || event.data.u64 == kStopId) continue;
    if (--idle_workers_ == 0) add_worker();
    if (event.data.u64 == kListenerId) {
      accept_some();
    } else {
      bool has_slot = false;
      for (Shared next = table_.find(event.data.u64); next;) {
        handle(next, has_slot);
        next = has_slot ? pass_slot_on() : nullptr;
      }
    }
    ++idle_workers_;
  }
  --workers_;
}

void Reactor::run_timer() {
  while (!wait_for(stop_.get(), POLLIN, {kHeartbeat})) {
    const auto now = Clock::now();
    for (const Shared& connection : table_.due(now)) {
      if (now >= connection->deadline.load()) connection->disconnect("it stalled");
      connection->service.tick(now);
    }
    if (is_accept_paused_.exchange(false)) {
      is_accept_paused_ = !watch(EPOLL_CTL_MOD, listener_->get(), kListenerId, POLLIN);
    }
  }
}

void Reactor::accept_some() {
  for (int i = 0; i < kAcceptsPerTurn; ++i) {
    SocketAddress from;
    ParentDescriptor socket = listener_->accept(from);
    if (!socket) {
      if (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR) break;
      // Descriptors or memory have run out. The listener stays ready, so watching it would spin.
      log_refusal("a peer", fail_errno(errno, "accept").value().message);
      is_accept_paused_ = true;
      return;
    }
    const auto connection = std::make_shared<ServerConnection>(
        std::move(socket), from.is_unix() ? "a local client" : from.host(), state_);
    connection->deadline = Clock::now() + state_.timeouts.silence;
    const std::scoped_lock lock(connection->mutex);
    table_.add(connection);
    const Status watched =
        watch(EPOLL_CTL_ADD, connection->channel.socket(), connection->id, POLLIN);
    if (!watched) drop(*connection, watched.error());
  }
  if (!watch(EPOLL_CTL_MOD, listener_->get(), kListenerId, POLLIN)) is_accept_paused_ = true;
}

void Reactor::handle(const Shared& connection, bool& has_slot) {
  const std::scoped_lock lock(connection->mutex);
  Result<Next> next = Next::Listen;
  try {
    next = advance(connection, has_slot);
  } catch (const std::exception& error) {
    next = fail(ErrorCode::System, "its request failed: {}", error.what());
  }
  if (!next) return drop(*connection, next.error());
  if (*next == Next::Queue) return;
  const Channel& channel = connection->channel;
  const Status watched = watch(EPOLL_CTL_MOD, channel.socket(), connection->id, channel.awaited());
  if (!watched) drop(*connection, watched.error());
}

Result<Reactor::Next> Reactor::advance(const Shared& connection, bool& has_slot) {
  ServerConnection& peer = *connection;
  if (!peer.is_admitted) {
    peer.has_sent_data = true;
    const auto try_admit = [&] { return table_.admit(peer); };
    NPUKIT_ASSIGN(peer.is_admitted, peer.admission.advance(peer.channel, credentials_, try_admit));
    if (!peer.is_admitted) return Next::Listen;
    peer.deadline = Deadline::max();
  }
  do {
    if (!peer.request) {
      NPUKIT_ASSIGN(peer.request, peer.channel.try_read_frame(kMaxFrameBytes));
    }
    if (!peer.request) {
      if (peer.channel.is_mid_frame() || peer.channel.has_buffered()) {
        peer.deadline = std::min(peer.deadline.load(), Clock::now() + state_.timeouts.silence);
      }
      return Next::Listen;
    }
    peer.deadline = Deadline::max();
    if (Service::may_block(peer.request->kind) && !has_slot) {
      has_slot = take_slot_or_queue(connection);
      if (!has_slot) return Next::Queue;
    }
    NPUKIT_TRY(peer.service.serve(*std::exchange(peer.request, std::nullopt)));
  } while (peer.channel.has_buffered());
  peer.channel.await_input();
  return Next::Listen;
}

void Reactor::drop(ServerConnection& connection, const Error& error) {
  const char* const disconnect_reason = connection.disconnect_reason;
  if (!is_stopping_ && (disconnect_reason != nullptr || error.code != ErrorCode::Closed)) {
    ++refused_;
    log_refusal(connection.host, disconnect_reason != nullptr ? disconnect_reason : error.message);
  }
  epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, connection.channel.socket(), nullptr);
  connection.channel.shut_down();
  table_.remove(connection);
}

void Reactor::log_refusal(const std::string& host, std::string_view why) {
  std::unique_lock lock(mutex_);
  const auto now = Clock::now();
  if (now < next_log_) {
    ++unlogged_;
    return;
  }
  next_log_ = now + kLogInterval;
  const std::uint64_t others = std::exchange(unlogged_, 0);
  lock.unlock();
  log(LogLevel::Warning, "refused {} at {}: {}{}", host, listener_->address().text(), why,
      others == 0 ? "" : fmt::format(" ({} more since the last such line)", others));
}

bool Reactor::take_slot_or_queue(const Shared& connection) {
  const std::scoped_lock lock(mutex_);
  if (slots_taken_ < max_requests_) {
    ++slots_taken_;
    return true;
  }
  connection->service.begin_heartbeats();
  queue_.push_back(connection);
  return false;
}

Reactor::Shared Reactor::pass_slot_on() {
  const std::scoped_lock lock(mutex_);
  if (queue_.empty() || is_stopping_) {
    --slots_taken_;
    return nullptr;
  }
  Shared next = std::move(queue_.front());
  queue_.pop_front();
  return next;
}

}  // namespace npukit::store::transport
