// The back end for NVIDIA GPUs, through the CUDA driver API.
#pragma once

#include "device/runtime.h"

namespace npukit::device::cuda {

Result<std::unique_ptr<Runtime>> load_runtime();

}  // namespace npukit::device::cuda
