#include "store/core/transport/host.h"

#include "base/log.h"
#include "base/ordering.h"

namespace npukit::store {

Result<std::shared_ptr<Peer>> Host::peer() {
  const std::scoped_lock lock(mutex_);
  if (!peer_) {
    auto made = Peer::make(options_);
    if (!made) {
      const Failure failure = fail(ErrorCode::Unreachable, "{}", made.error().message);
      mark_down(failure.value());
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

void Host::mark_down(const Error& cause) {
  if (is_local) {
    failure_.store(now_ns(), kRelaxed);
  } else if (failure_.exchange(record.incarnation, kRelaxed) != record.incarnation) {
    log(LogLevel::Warning, "host {} ({}) is skipped until it answers: {}", record.rank, record.name,
        cause.message);
  }
}

void Host::probe() {
  const auto connected = peer();
  if (!connected || !(*connected)->act(Action::Ping, {}).front()) return;
  Incarnation failed = record.incarnation;
  if (failure_.compare_exchange_strong(failed, 0, kRelaxed)) {
    log(LogLevel::Info, "host {} ({}) answers again", record.rank, record.name);
  }
}

Failure Host::still_down() const {
  return fail(ErrorCode::Unreachable, "host {} ({}) at {} does not answer", record.rank,
              record.name, record.address);
}

}  // namespace npukit::store
