#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "store/core/net/look_up.h"
#include "store/core/transport/handshake.h"
#include "store/core/transport/link.h"
#include "store/core/transport/peer.h"

namespace npukit::store::transport {

// It is thread-safe.
class Dialer {
 public:
  Dialer(Endpoint endpoint, Credentials credentials, std::chrono::milliseconds busy_timeout)
      : endpoint_(std::move(endpoint)),
        credentials_(std::move(credentials)),
        busy_timeout_(busy_timeout) {}

  Result<std::shared_ptr<Link>> dial(const Timeouts& timeouts);

 private:
  Result<std::vector<SocketAddress>> resolve(const Timeouts& timeouts);
  Result<ParentDescriptor> connect(const Timeouts& timeouts);

  const Endpoint endpoint_;
  const Credentials credentials_;
  const std::chrono::milliseconds busy_timeout_;
  std::mutex mutex_;
  std::shared_ptr<net::LookUp> look_up_;  // It is kept while its addresses answer.
};

// It is thread-safe.
class LinkPool {
 public:
  using Exchange = std::function<Status(const std::shared_ptr<Link>&)>;

  LinkPool(Dialer& dialer, std::size_t max_idle) : dialer_(dialer), max_idle_(max_idle) {}

  // Runs it on an idle link or a new one, and again on a new one if the idle one was stale.
  Status use(const Timeouts& timeouts, const Exchange& exchange);

 private:
  std::shared_ptr<Link> take_idle();
  Status run(const std::shared_ptr<Link>& link, const Exchange& exchange, bool& was_stale);

  Dialer& dialer_;
  const std::size_t max_idle_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Link>> idle_;
};

}  // namespace npukit::store::transport
