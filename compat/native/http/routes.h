#pragma once

#include "store/agent/http/server.h"

namespace npukit::memcache {

// Each extension has a metadata table of its own.
std::shared_ptr<const store::http::Extension> http_extension();

}  // namespace npukit::memcache
