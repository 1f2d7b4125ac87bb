// MemCache's interface is written in the store's own terms throughout.
#pragma once

namespace npukit::store::http {}

namespace npukit::memcache {

using namespace store;        // NOLINT(google-build-using-namespace)
using namespace store::http;  // NOLINT(google-build-using-namespace)

}  // namespace npukit::memcache
