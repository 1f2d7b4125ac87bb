// The host's NUMA nodes, and placing memory on them.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/cpu_set.h"

namespace npukit::topology {

// A `root` is the folder that holds sys/ and proc/: empty for the live host, else a capture.

// The nodes that have memory and that this process may allocate on. Node 0 alone without NUMA.
std::vector<int> memory_nodes(const std::string& root = {});

// Empty if the node is unknown.
CpuSet cpus_of_node(int node, const std::string& root = {});

// The node of a PCI device such as "0000:C1:00.0", if the firmware tells.
std::optional<int> node_of_pci_device(std::string_view address, const std::string& root = {});

// The node that the calling thread is running on.
int current_node();

// Asks for the pages, which must not be committed yet, to come from `node`. It is a preference:
// a full node falls back on the others, and a container that forbids the call changes nothing.
void prefer_node(std::span<std::byte> pages, int node);

// The same preference for all that the calling thread allocates, and the programs that it starts.
Status prefer_node_from_now(int node);

}  // namespace npukit::topology
