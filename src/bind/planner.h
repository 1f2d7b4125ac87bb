// The planner: pure functions from a host to a plan.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "npukit/bind.h"
#include "topology/host.h"

namespace npukit::bind {

// The ids, ascending, that a value of ASCEND_RT_VISIBLE_DEVICES names: all of them if it is empty.
Result<std::vector<int>> visible_devices(const topology::Host& host, std::string_view list);

// Shares the CPUs among all the host's devices, and gives the plans of the `selected` ids.
Result<Plan> make_plan(const topology::Host& host, const std::vector<int>& selected, Mode mode);

}  // namespace npukit::bind
