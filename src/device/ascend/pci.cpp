#include "device/ascend/pci.h"

#include <algorithm>
#include <cctype>
#include <functional>
#include <vector>

#include "base/environment.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "device/ascend/installation.h"
#include "topology/dcmi_library.h"

namespace npukit::device::ascend {
namespace {

// Library::load() knows where this driver is, and what it needs loaded first.
Result<topology::Dcmi> start_dcmi() {
  auto folders = driver_folders();
  folders.emplace_back("/usr/local/dcmi");
  NPUKIT_ASSIGN(const Library library, Library::load("libdcmi.so", folders));
  NPUKIT_ASSIGN(const auto dcmi, topology::Dcmi::load(library.path()));
  NPUKIT_TRY(dcmi.call("dcmi_init"));
  return dcmi;
}

Result<topology::PcieInfo> pcie_info_of(unsigned id) {
  static const Result<topology::Dcmi> dcmi = start_dcmi();
  NPUKIT_TRY(dcmi);
  int card = 0;
  int chip = 0;
  NPUKIT_TRY(dcmi->call("dcmi_get_card_id_device_id_from_logicid", &card, &chip, id));
  return dcmi->pcie_info(card, chip);
}

}  // namespace

std::optional<int> logical_id(int device, std::string_view visible_devices) {
  if (device < 0) return std::nullopt;
  if (visible_devices.empty()) return device;
  std::vector<int> ids;
  for (std::size_t start = 0; start < visible_devices.size();) {
    const std::size_t end = std::min(visible_devices.find(',', start), visible_devices.size());
    const auto id = parse_integer<int>(visible_devices.substr(start, end - start));
    if (!id || *id < 0) break;  // The runtime also stops at the first bad item.
    ids.push_back(*id);
    start = end + 1;
  }
  const bool rising = std::ranges::adjacent_find(ids, std::greater_equal{}) == ids.end();
  if (!rising || static_cast<std::size_t>(device) >= ids.size()) return std::nullopt;
  return ids[device];
}

std::optional<std::string> pci_address(int device) {
  const auto id = logical_id(device, environment("ASCEND_RT_VISIBLE_DEVICES").value_or(""));
  if (!id) return std::nullopt;
  const auto info = pcie_info_of(*id);
  if (!info) {
    log(LogLevel::Debug, "no PCI address for device {}: {}", device, info.error().message);
    return std::nullopt;
  }
  std::string address = info->address();
  for (char& c : address) c = static_cast<char>(std::toupper(c));  // As npu-smi shows it.
  return address;
}

}  // namespace npukit::device::ascend
