// The devices' interrupts, and their CPU masks.
#pragma once

#include "topology/host.h"

namespace npukit::topology {

// Fills in each device's sq_irq and cq_irq, from among the vectors of its own PCI address.
void find_interrupts(const std::string& root, Host& host);

// The number that a line of /proc/interrupts begins with, if any.
std::optional<int> irq_of_line(std::string_view line);

// The MSI vectors of a PCI device, ascending.
std::vector<int> irqs_of_pci_device(std::string_view address, const std::string& root);

std::string irq_mask_file(int irq, const std::string& root);
Result<CpuSet> cpus_of_irq(int irq, const std::string& root);

// Says why bind_irq would be refused, and changes nothing.
Status may_bind_irq(int irq, const std::string& root);
Status bind_irq(int irq, const CpuSet& cpus, const std::string& root);

}  // namespace npukit::topology
