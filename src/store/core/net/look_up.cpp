#include "store/core/net/look_up.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <system_error>

#include "base/thread.h"

namespace npukit::store::net {

Result<std::shared_ptr<LookUp>> LookUp::start(const Endpoint& endpoint) {
  const std::string action = "resolve " + endpoint.host;
  auto begun = std::make_shared<LookUp>();
  begun->done_ = ParentDescriptor::from([] { return eventfd(0, EFD_CLOEXEC); });
  if (!begun->done_) return fail_errno(errno, action);
  try {
    start_thread("npukit-resolve", [begun, endpoint](const std::stop_token&) {
      auto found = endpoint.resolve();
      const std::scoped_lock lock(begun->mutex_);
      begun->found_ = std::move(found);
      eventfd_write(begun->done_.get(), 1);
    }).detach();
  } catch (const std::system_error& error) {
    return fail_errno(error.code().value(), action);
  }
  return begun;
}

Result<std::vector<SocketAddress>> LookUp::wait(const Timeouts& timeouts) {
  if (!wait_for(done_.get(), POLLIN, timeouts)) {
    return fail(ErrorCode::Unreachable, "resolving its name takes too long");
  }
  const std::scoped_lock lock(mutex_);
  return found_;
}

}  // namespace npukit::store::net
