#include "device/ascend/pci.h"

#include <algorithm>
#include <array>
#include <functional>
#include <vector>

#include "base/environment.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "device/ascend/installation.h"

namespace npukit::device::ascend {
namespace {

struct PcieInfo {
  std::array<unsigned, 4> vendor_and_product_ids;
  int domain;
  unsigned bus;
  unsigned device;
  unsigned function;
  std::array<unsigned char, 32> reserved;
};
static_assert(sizeof(PcieInfo) == 64);

struct Dcmi {
  Symbol<int()> init{"dcmi_init"};
  Symbol<int(int*, int*, unsigned)> card_and_chip{"dcmi_get_card_id_device_id_from_logicid"};
  Symbol<int(int, int, PcieInfo*)> pcie_info{"dcmi_get_device_pcie_info_v2"};
};

Result<Dcmi> load_dcmi() {
  auto folders = driver_folders();
  folders.emplace_back("/usr/local/dcmi");
  auto library = Library::load("libdcmi.so", folders);
  NPUKIT_TRY(library);
  Dcmi dcmi;
  NPUKIT_TRY(library->bind(dcmi.init, dcmi.card_and_chip, dcmi.pcie_info));
  if (const int code = dcmi.init()) {
    return fail(ErrorCode::Device, "dcmi_init failed with error {}", code);
  }
  return dcmi;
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
  static const Result<Dcmi> dcmi = load_dcmi();
  if (!dcmi) {
    log(LogLevel::Debug, "no PCI address for device {}: {}", device, dcmi.error().message);
    return std::nullopt;
  }
  int card = 0;
  int chip = 0;
  PcieInfo info{};
  if (dcmi->card_and_chip(&card, &chip, *id) != 0 || dcmi->pcie_info(card, chip, &info) != 0) {
    return std::nullopt;
  }
  return fmt::format("{:04X}:{:02X}:{:02X}.{:X}", info.domain, info.bus, info.device,
                     info.function);
}

}  // namespace npukit::device::ascend
