// The back end for Ascend NPUs, through AscendCL.
#pragma once

#include "device/runtime.h"

namespace npukit::device::ascend {

Result<std::unique_ptr<Runtime>> load_runtime();

}  // namespace npukit::device::ascend
