#include "device/ascend/pci.h"

#include <cctype>
#include <vector>

#include "base/environment.h"
#include "base/errors.h"
#include "base/log.h"
#include "device/ascend/installation.h"
#include "topology/dcmi_library.h"
#include "topology/files.h"
#include "topology/numa.h"
#include "topology/visible_devices.h"

namespace npukit::device::ascend {
namespace {

struct StartedDcmi {
  topology::Dcmi library;
  bool is_950 = false;
};

// Library::load() knows where this driver is, and what it needs loaded first.
Result<StartedDcmi> start_dcmi() {
  auto folders = driver_folders();
  folders.emplace_back("/usr/local/dcmi");
  NPUKIT_ASSIGN(const Library library, Library::load("libdcmi.so", folders));
  NPUKIT_ASSIGN(const auto dcmi, topology::Dcmi::load(library.path()));
  // A driver accepts only one of the two families of calls.
  const Status started = dcmi.call("dcmi_init");
  if (!started && !dcmi.call("dcmiv2_init")) return Failure(started.error());
  return StartedDcmi{dcmi, !started};
}

const Result<StartedDcmi>& started_dcmi() {
  static const Result<StartedDcmi> dcmi = start_dcmi();
  return dcmi;
}

Result<topology::PcieInfo> pcie_info_of(int id) {
  NPUKIT_TRY(started_dcmi());
  const auto& [dcmi, is_950] = *started_dcmi();
  if (is_950) return dcmi.pcie_info_of_950(id);
  int card = 0;
  int chip = 0;
  NPUKIT_TRY(dcmi.call("dcmi_get_card_id_device_id_from_logicid", &card, &chip,
                       static_cast<unsigned>(id)));
  return dcmi.pcie_info(card, chip);
}

std::optional<int> logical_id_here(int device) {
  return logical_id(device, environment(topology::kVisibleDevicesVariable).value_or(""));
}

}  // namespace

std::optional<int> logical_id(int device, std::string_view visible_devices) {
  if (device < 0) return std::nullopt;
  if (visible_devices.empty()) return device;
  const std::vector<int> ids = topology::devices_seen_by_cann(visible_devices);
  return device < std::ssize(ids) ? std::optional(ids[device]) : std::nullopt;
}

std::optional<std::string> pci_address(int device) {
  const auto id = logical_id_here(device);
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

std::optional<int> node_by_affinity(int device) {
  const auto id = logical_id_here(device);
  if (!id || !started_dcmi() || !started_dcmi()->is_950) return std::nullopt;
  const CpuSet near =
      parse_cpu_list(started_dcmi()->library.affinity_of_950(*id)).value_or(CpuSet{});
  for (const int node : topology::numbers_in("/sys/devices/system/node", "node")) {
    if (!near.empty() && difference(near, topology::cpus_of_node(node)).empty()) return node;
  }
  return std::nullopt;
}

}  // namespace npukit::device::ascend
