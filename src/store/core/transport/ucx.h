// UCX carries values beside a connection that carries the frames. It is loaded on demand.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/log.h"
#include "store/core/transport/net.h"
#include "store/core/transport/scatter.h"
#include "store/core/transport/tls.h"

namespace npukit::store::transport {

// Fails with Unsupported if this build or this host lacks UCX.
Status load_ucx();

// It warns once in a process.
inline void warn_of_no_ucx(const Error& why) {
  static std::atomic<bool> has_warned{false};
  if (has_warned.exchange(true)) return;
  log(LogLevel::Warning, "some values go over TCP instead of UCX: {}", why.message);
}

// This is one end of a UCX connection, for one thread at a time. After an error it is closed, and
// neither end can touch the memory any more.
class UcxLane {
 public:
  // Uses the network interface of `control`, which must outlive it. Its hanging up ends any wait.
  static Result<std::unique_ptr<UcxLane>> open(int control, Role role);
  virtual ~UcxLane() = default;

  [[nodiscard]] virtual std::string address() const = 0;
  // Both ends give the same tag.
  virtual Status connect(std::string_view address, std::uint64_t tag) = 0;

  // The two ends move the same number of bytes, in pieces of their own.
  virtual Status send(Scatter& from, const Timeouts& timeouts) = 0;
  virtual Status receive(Scatter& into, const Timeouts& timeouts) = 0;
  // Waits for `control`, and meanwhile does what the other end still needs to finish.
  virtual Status wait_for_control(short events, const Timeouts& timeouts) = 0;
};

}  // namespace npukit::store::transport
