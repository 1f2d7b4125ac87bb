// This file is built in place of the UCX code when its headers are missing.
#include "base/errors.h"
#include "store/core/transport/ucx.h"

namespace npukit::store::transport {

Status load_ucx() {
  return fail(ErrorCode::Unsupported,
              "this npukit was built without UCX: install libucx-dev, and build it again");
}

Result<std::unique_ptr<UcxLane>> UcxLane::open(int /*control*/, Role /*role*/) {
  return Failure(load_ucx().error());
}

}  // namespace npukit::store::transport
