// Resolves a name with a deadline, which getaddrinfo does not have.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/parent_only.h"
#include "store/core/net/address.h"
#include "store/core/net/timeouts.h"

namespace npukit::store::net {

// It runs on a thread that nobody joins, so a later wait can pick up a slow answer. It is
// thread-safe.
class LookUp {
 public:
  static Result<std::shared_ptr<LookUp>> start(const Endpoint& endpoint);

  // It is Unreachable while there is no answer yet.
  Result<std::vector<SocketAddress>> wait(const Timeouts& timeouts);

 private:
  ParentDescriptor done_;
  std::mutex mutex_;
  Result<std::vector<SocketAddress>> found_;
};

}  // namespace npukit::store::net
