#include "topology/dcmi.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/errors.h"
#include "base/literal.h"
#include "base/text.h"
#include "topology/dcmi_library.h"
#include "topology/devices.h"
#include "topology/files.h"
#include "topology/npu_smi_tables.h"

namespace npukit::topology {
namespace {

constexpr int kMaxCards = 64;
constexpr unsigned kPciIdOf950 = 0xd806;

struct ChipInfo {
  std::array<char, 32> type, name, version;
  unsigned ai_cores;
  std::array<char, 32> npu_name;
};
static_assert(sizeof(ChipInfo) == 132);

std::string_view or_dash(std::string_view text) { return text.empty() ? "-" : text; }

std::string line_for(const Device& device, unsigned pci_id, std::string_view affinity) {
  return fmt::format("{}\t{}\t{}\t{}\t{}\t{:#06x}\t{}\t{}\n", device.id, device.card, device.chip,
                     device.physical_id ? std::to_string(*device.physical_id) : "-",
                     or_dash(device.pci_address), pci_id, or_dash(affinity), or_dash(device.name));
}

template <typename... Ids>
std::string ask_chip_name(const Dcmi& dcmi, const char* call, Ids... ids) {
  ChipInfo info{};
  if (!dcmi.call(call, ids..., &info)) return {};
  return std::string(trim({info.name.data(), strnlen(info.name.data(), info.name.size())}));
}

std::optional<int> ask_physical_id(const Dcmi& dcmi, const char* call, int device) {
  unsigned physical = 0;
  if (!dcmi.call(call, static_cast<unsigned>(device), &physical)) return std::nullopt;
  return static_cast<int>(physical);
}

Result<std::string> describe_chip(const Dcmi& dcmi, int card, int chip) {
  Device device{.card = card, .chip = chip};
  NPUKIT_TRY(dcmi.call("dcmi_get_device_logic_id", &device.id, card, chip));
  NPUKIT_ASSIGN(const PcieInfo pcie, dcmi.pcie_info(card, chip));
  device.pci_address = pcie.address();
  device.physical_id = ask_physical_id(dcmi, "dcmi_get_device_phyid_from_logicid", device.id);
  device.name = ask_chip_name(dcmi, "dcmi_get_device_chip_info_v2", card, chip);
  return line_for(device, pcie.product, dcmi.affinity(card, chip));
}

Result<std::string> describe_cards(const Dcmi& dcmi) {
  NPUKIT_TRY(dcmi.call("dcmi_init"));
  std::array<int, kMaxCards> cards{};
  int count = 0;
  NPUKIT_TRY(dcmi.call("dcmi_get_card_list", &count, cards.data(), kMaxCards));
  std::string table;
  for (int i = 0; i < std::min(count, kMaxCards); ++i) {
    int chips = 0;
    int mcu = 0;
    int cpu = 0;
    NPUKIT_TRY(dcmi.call("dcmi_get_device_id_in_card", cards[i], &chips, &mcu, &cpu));
    for (int chip = 0; chip < chips; ++chip) {
      NPUKIT_ASSIGN(const std::string line, describe_chip(dcmi, cards[i], chip));
      table += line;
    }
  }
  return table;
}

Result<std::string> describe_950(const Dcmi& dcmi) {
  NPUKIT_TRY(dcmi.call("dcmiv2_init"));
  std::array<int, kMaxCards> ids{};
  int count = 0;
  NPUKIT_TRY(dcmi.call("dcmiv2_get_device_list", ids.data(), &count, kMaxCards));
  std::string table;
  for (int i = 0; i < std::min(count, kMaxCards); ++i) {
    const int id = ids[i];
    const Device device{
        .id = id,
        .card = id,
        .physical_id = ask_physical_id(dcmi, "dcmiv2_get_chip_phy_id_by_dev_id", id),
        .name = ask_chip_name(dcmi, "dcmiv2_get_device_chip_info", id),
        .pci_address = dcmi.pcie_info_of_950(id).map(&PcieInfo::address).value_or("")};
    table += line_for(device, kPciIdOf950, dcmi.affinity_of_950(id));
  }
  return table;
}

Result<std::string> describe_host() {
  NPUKIT_ASSIGN(const Dcmi dcmi, Dcmi::load());
  auto cards = describe_cards(dcmi);
  if (cards && !cards->empty()) return cards;
  auto devices = describe_950(dcmi);
  return devices ? devices : cards;
}

}  // namespace

Result<std::string> dcmi_table(const std::string& root) {
  if (!root.empty()) return read_text(root + "/dcmi.txt");
  static const Result<std::string> table = describe_host();
  return table;
}

Result<std::vector<Device>> parse_dcmi_table(std::string_view text) {
  std::vector<Device> devices;
  for (const std::string_view line : split(text, '\n')) {
    const auto fields = words_of(line);
    if (fields.empty()) continue;
    const auto number = [&](std::size_t at) { return parse_integer<int>(fields[at]); };
    if (fields.size() < 8 || !number(0) || !number(1) || !number(2) ||
        (fields[4] != "-" && !parse_pci_address(fields[4]))) {
      return fail(ErrorCode::Corrupt, "{} does not describe a device", as_literal(line));
    }
    const auto name = trim(line.substr(fields[7].data() - line.data()));
    devices.push_back({.id = *number(0),
                       .card = *number(1),
                       .chip = *number(2),
                       .physical_id = number(3),
                       .name = std::string(name == "-" ? "" : name),
                       .family = family_of_pci_id(fields[5]),
                       .pci_address = fields[4] == "-" ? "" : lower_case(fields[4]),
                       .affinity = parse_cpu_list(fields[6]).value_or(CpuSet{})});
  }
  if (devices.empty()) return fail(ErrorCode::NotFound, "DCMI lists no device");
  std::ranges::sort(devices, {}, &Device::id);
  if (std::ranges::adjacent_find(devices, {}, &Device::id) != devices.end()) {
    return fail(ErrorCode::Corrupt, "DCMI lists a device twice");
  }
  return devices;
}

}  // namespace npukit::topology
