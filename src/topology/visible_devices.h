// ASCEND_RT_VISIBLE_DEVICES, which hides devices from a process and numbers the rest from 0.
#pragma once

#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::topology {

inline constexpr const char* kVisibleDevicesVariable = "ASCEND_RT_VISIBLE_DEVICES";

// The logical ids that CANN takes from a list. It stops at the first item that is no id, and takes
// none unless they rise.
std::vector<int> devices_seen_by_cann(std::string_view list);

// The same, but it refuses a list of which CANN would drop anything. An empty list gives no ids,
// and means all devices.
Result<std::vector<int>> parse_visible_devices(std::string_view list);

}  // namespace npukit::topology
