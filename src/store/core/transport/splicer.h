// Sends memory without copying it, by lending its pages to the socket through a pipe.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "store/core/transport/net.h"
#include "store/core/transport/scatter.h"

namespace npukit::store::transport {

class Splicer {
 public:
  // Returns null if the kernel does not allow it.
  static std::unique_ptr<Splicer> make();
  // Tells whether it would be faster than copying, with a round trip to say when the pages are
  // free.
  static bool pays_for(const Scatter& values);

  // After an error it is useless.
  Status send(Scatter& from, int socket, const Timeouts& timeouts);

 private:
  ParentDescriptor out_;
  ParentDescriptor in_;
};

// Pipes count against an allowance that all of a user's processes share, so there are few.
class Splicers {
 public:
  // Sends what it can, and leaves the rest in `from`. The pages must not change until the other
  // end has read them. The thread must have SIGPIPE blocked.
  Status send(Scatter& from, int socket, const Timeouts& timeouts);

 private:
  std::unique_ptr<Splicer> take();

  std::mutex mutex_;
  std::vector<std::unique_ptr<Splicer>> idle_;
  unsigned count_ = 0;
};

}  // namespace npukit::store::transport
