// The back end for a machine with no accelerator: device 0 is the host's own memory.
#pragma once

#include "device/runtime.h"

namespace npukit::device::host {

std::unique_ptr<Runtime> make_runtime();

}  // namespace npukit::device::host
