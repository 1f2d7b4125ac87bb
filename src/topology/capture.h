// Recording a host in a folder that discover() reads in its place.
#pragma once

#include <string>
#include <vector>

#include "topology/host.h"

namespace npukit::topology {

struct CaptureReport {
  std::size_t files = 0;
  std::vector<std::string> warnings;
};

// `folder` must be new or empty. Serial numbers, die ids and other users' processes are left out.
// Output that cannot be read is recorded all the same, with a warning: a bug report needs it.
Result<CaptureReport> capture(const HostQuery& query, const std::string& folder);

}  // namespace npukit::topology
