// Discovery of devices: from DCMI and sysfs where they answer, and from npu-smi otherwise.
#pragma once

#include "topology/host.h"
#include "topology/npu_smi.h"

namespace npukit::topology {

// Fills in devices, but for their interrupts, and affinity_problem.
Status find_devices(NpuSmi& npu_smi, const std::string& root, Host& host);

// From text such as "0xD802".
Family family_of_pci_id(std::string_view id);

// From text such as "Ascend 910B4". Less sure than the PCI id.
Family family_of_name(std::string_view name);

}  // namespace npukit::topology
