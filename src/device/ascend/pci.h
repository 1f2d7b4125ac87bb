// Where an Ascend device is attached, from the driver's management library (DCMI).
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace npukit::device::ascend {

// The driver's logical id for `device`, given ASCEND_RT_VISIBLE_DEVICES (empty: all are visible).
// Nothing if the runtime would hide that device or reject the list.
std::optional<int> logical_id(int device, std::string_view visible_devices);

std::optional<std::string> pci_address(int device);

// The node of the CPUs near an Ascend 950. On a UB board there is no PCI address to tell it.
std::optional<int> node_by_affinity(int device);

}  // namespace npukit::device::ascend
