// The devices as the driver's management library, libdcmi.so, tells them.
#pragma once

#include <string>
#include <vector>

#include "topology/host.h"

namespace npukit::topology {

// One line for each device, which a capture keeps as dcmi.txt. The fields, between blanks, are id,
// card, chip, physical id, PCI address, PCI device id, affinity and name; "-" is unknown.
// Fails unless the library gives every device's ids, and its address unless it is an Ascend 950.
// The library is asked only once.
Result<std::string> dcmi_table(const std::string& root);

// By ascending id.
Result<std::vector<Device>> parse_dcmi_table(std::string_view text);

}  // namespace npukit::topology
