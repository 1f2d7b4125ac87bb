// Reading npu-smi's output. Columns are found by their headers, never by position.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "topology/host.h"

namespace npukit::topology {

// `info -m`: ids and names, by ascending id.
Result<std::vector<Device>> parse_device_map(std::string_view text);

// `info`: the PCI address of each card and chip that shows one. The 950 has no chip: it counts as
// 0.
std::map<std::pair<int, int>, std::string> parse_bus_ids(std::string_view text);

// `info -t topo`: the affinity in each row, by label ("NPU96", "Phy-ID3"). Empty without the
// column.
Result<std::map<std::string, CpuSet>> parse_affinity(std::string_view text);

// True for the reply of a virtual machine or a product that has no topology to tell.
bool is_refusal(std::string_view text);

// `info -t board`.
std::optional<std::string_view> board_field(std::string_view text, std::string_view key);

// In lower case, if the text is an address such as 0000:C1:00.0.
std::optional<std::string> parse_pci_address(std::string_view text);

}  // namespace npukit::topology
