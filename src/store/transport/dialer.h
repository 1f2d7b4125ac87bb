// Makes a peer's connections, and keeps the idle ones.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "store/net/look_up.h"
#include "store/transport/handshake.h"
#include "store/transport/link.h"
#include "store/transport/peer.h"

namespace npukit::store::transport {

// Thread-safe.
class Dialer {
 public:
  Dialer(Endpoint endpoint, Credentials credentials, std::chrono::milliseconds longest_busy)
      : endpoint_(std::move(endpoint)),
        credentials_(std::move(credentials)),
        longest_busy_(longest_busy) {}

  Result<std::shared_ptr<Link>> dial(const Patience& patience);

 private:
  Result<std::vector<SocketAddress>> resolve(const Patience& patience);
  Result<ParentDescriptor> connect(const Patience& patience);

  const Endpoint endpoint_;
  const Credentials credentials_;
  const std::chrono::milliseconds longest_busy_;
  std::mutex mutex_;
  std::shared_ptr<net::LookUp> look_up_;  // Kept for as long as its addresses answer.
};

// Thread-safe.
class Links {
 public:
  using Exchange = std::function<Status(const std::shared_ptr<Link>&)>;

  Links(Dialer& dialer, std::size_t most_idle) : dialer_(dialer), most_idle_(most_idle) {}

  // Runs it on an idle link or a new one, and again on a new one if the idle one was stale.
  Status use(const Patience& patience, const Exchange& exchange);

 private:
  std::shared_ptr<Link> take_idle();
  Status run(const std::shared_ptr<Link>& link, const Exchange& exchange, bool& was_stale);

  Dialer& dialer_;
  const std::size_t most_idle_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Link>> idle_;
};

}  // namespace npukit::store::transport
