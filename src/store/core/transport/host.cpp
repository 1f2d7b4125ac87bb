#include "store/core/transport/host.h"

#include "base/log.h"
#include "base/ordering.h"

namespace npukit::store {
namespace {

// A host that another client found silent gets this long to show that it is there.
constexpr std::chrono::milliseconds kSuspectTimeout{100};
// A client that keeps failing warns again after a pause this long.
constexpr std::chrono::seconds kQuietBeforeWarning{10};
constexpr std::chrono::seconds kBusyTimeoutOfChecks{5};

}  // namespace

bool Host::is_down() const {
  if (is_local) return false;
  // A probe stores its verdict before it counts itself.
  const std::uint64_t checks = health_.checks->load(std::memory_order_acquire);
  return (checks | HostHealth::kFlags) == awaited_check_.load(kRelaxed) ||
         health_.down->load(kRelaxed) == record.incarnation;
}

Result<std::shared_ptr<Peer>> Host::peer_unless_down() {
  if (is_down()) {
    return fail(ErrorCode::Unreachable, "host {} ({}) at {} does not answer", record.rank,
                record.name, record.address);
  }
  auto connected = peer();
  if (!connected || is_local || (health_.checks->load(kRelaxed) & HostHealth::kWasSilent) == 0) {
    return connected;
  }
  const std::string_view any_key = "?";
  const auto answer = (*connected)->describe({&any_key, 1}, Clock::now() + kSuspectTimeout);
  if (answer || !is_unreachable(answer.error())) return connected;
  note_failure(answer.error());
  return Failure(answer.error());
}

Result<std::shared_ptr<Peer>> Host::peer() {
  const std::scoped_lock lock(mutex_);
  if (!peer_) {
    auto made = Peer::make(options_);
    if (!made) {
      const Failure failure = fail(ErrorCode::Unreachable, "{}", made.error().message);
      note_failure(failure.value());
      return failure;
    }
    if (is_retired_) return std::move(*made);
    peer_ = std::move(*made);
  }
  return peer_;
}

void Host::retire() {
  std::shared_ptr<Peer> closing;  // It closes after the lock has been released.
  const std::scoped_lock lock(mutex_);
  is_retired_ = true;
  closing.swap(peer_);
}

void Host::note_failure(const Error& cause, bool was_silent) {
  const std::uint64_t before = failed_ns_.exchange(now_ns(), kRelaxed);
  if (is_local) return;
  const std::uint64_t flags = was_silent ? HostHealth::kFlags : HostHealth::kCheckWanted;
  awaited_check_.store(health_.checks->fetch_or(flags) | HostHealth::kFlags, kRelaxed);
  if (before == 0 || has_passed(kQuietBeforeWarning, before)) {
    log(LogLevel::Warning, "this client skips host {} ({}) for now: {}", record.rank, record.name,
        cause.message);
  }
}

Result<std::unique_ptr<Peer>> Host::connect_anew() const {
  PeerOptions options = options_;
  options.ucx = false;
  options.streams = 1;
  options.busy_timeout = kBusyTimeoutOfChecks;
  return Peer::connect(options);
}

bool Host::needs_probe() const {
  return (health_.checks->load() & HostHealth::kCheckWanted) != 0 ||
         health_.down->load() == record.incarnation;
}

// An agent that cannot try leaves each client to find out for itself, as does a host that is full.
void Host::probe() {
  const auto connected = connect_anew();
  const bool has_failed = !connected && connected.error().code != ErrorCode::System &&
                          connected.error().code != ErrorCode::Busy;
  const bool had_failed =
      health_.down->exchange(has_failed ? record.incarnation : 0) == record.incarnation;
  health_.checks->store((health_.checks->load() | HostHealth::kFlags) + 1);
  if (has_failed && !had_failed) {
    log(LogLevel::Warning, "host {} ({}) is skipped until it answers: {}", record.rank, record.name,
        connected.error().message);
  } else if (connected && had_failed) {
    log(LogLevel::Info, "host {} ({}) answers again", record.rank, record.name);
  }
}

}  // namespace npukit::store
