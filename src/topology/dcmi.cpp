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

constexpr int kMostCards = 64;

struct ChipInfo {
  std::array<char, 32> type, name, version;
  unsigned ai_cores;
  std::array<char, 32> npu_name;
};
static_assert(sizeof(ChipInfo) == 132);

// The driver writes up to 32 bytes.
using AffinityText = std::array<char, 256>;

template <std::size_t Size>
std::string text_of(const std::array<char, Size>& buffer) {
  const std::string_view text = trim({buffer.data(), strnlen(buffer.data(), Size)});
  return std::string(text.empty() ? "-" : text);
}

std::string line_for(const Device& device, const PcieInfo& pcie, const AffinityText& affinity) {
  return fmt::format("{}\t{}\t{}\t{}\t{}\t{:#06x}\t{}\t{}\n", device.id, device.card, device.chip,
                     device.physical_id ? std::to_string(*device.physical_id) : "-", pcie.address(),
                     pcie.product, text_of(affinity), device.name);
}

template <typename... Ids>
AffinityText ask_affinity(const Dcmi& dcmi, const char* name, Ids... ids) {
  AffinityText text{};
  int length = text.size();
  return dcmi.call(name, ids..., text.data(), &length) ? text : AffinityText{};
}

Result<std::string> describe_chip(const Dcmi& dcmi, int card, int chip) {
  Device device{.card = card, .chip = chip};
  NPUKIT_TRY(dcmi.call("dcmi_get_device_logic_id", &device.id, card, chip));
  NPUKIT_ASSIGN(const PcieInfo pcie, dcmi.pcie_info(card, chip));
  if (unsigned physical = 0; dcmi.call("dcmi_get_device_phyid_from_logicid",
                                       static_cast<unsigned>(device.id), &physical)) {
    device.physical_id = static_cast<int>(physical);
  }
  ChipInfo info{};
  device.name =
      dcmi.call("dcmi_get_device_chip_info_v2", card, chip, &info) ? text_of(info.name) : "-";
  return line_for(device, pcie,
                  ask_affinity(dcmi, "dcmi_get_affinity_cpu_info_by_device_id", card, chip));
}

Result<std::string> describe_cards(const Dcmi& dcmi) {
  NPUKIT_TRY(dcmi.call("dcmi_init"));
  std::array<int, kMostCards> cards{};
  int count = 0;
  NPUKIT_TRY(dcmi.call("dcmi_get_card_list", &count, cards.data(), kMostCards));
  std::string table;
  for (int i = 0; i < std::min(count, kMostCards); ++i) {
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
  std::array<int, kMostCards> ids{};
  int count = 0;
  NPUKIT_TRY(dcmi.call("dcmiv2_get_device_list", ids.data(), &count, kMostCards));
  std::string table;
  for (int i = 0; i < std::min(count, kMostCards); ++i) {
    PcieInfo pcie{};
    NPUKIT_TRY(dcmi.call("dcmiv2_get_device_pcie_info", ids[i], &pcie));
    table += line_for({.id = ids[i], .card = ids[i], .name = "-"}, pcie,
                      ask_affinity(dcmi, "dcmiv2_get_affinity_cpu_info_by_dev_id", ids[i]));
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
        !parse_pci_address(fields[4])) {
      return fail(ErrorCode::Corrupt, "{} does not describe a device", as_literal(line));
    }
    const auto name = trim(line.substr(fields[7].data() - line.data()));
    devices.push_back({.id = *number(0),
                       .card = *number(1),
                       .chip = *number(2),
                       .physical_id = number(3),
                       .name = std::string(name == "-" ? "" : name),
                       .family = family_of_pci_id(fields[5]),
                       .pci_address = lower_case(fields[4]),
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
