#include "topology/devices.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "topology/dcmi.h"
#include "topology/files.h"
#include "topology/npu_smi_tables.h"
#include "topology/numa.h"

namespace npukit::topology {
namespace {

struct Product {
  Family family;
  std::string_view pci_id;
  std::string_view title;
};

constexpr std::array kProducts = {
    Product{Family::Ascend310, "0xd100", "310"}, Product{Family::Ascend310P, "0xd500", "310P"},
    Product{Family::Ascend910, "0xd801", "910"}, Product{Family::A2, "0xd802", "A2"},
    Product{Family::A3, "0xd803", "A3"},         Product{Family::Ascend950, "0xd806", "950"}};

Result<std::string> address_from_board(NpuSmi& npu_smi, const Device& device) {
  Question question = Question::board(device.card, device.chip);
  // The card's answer is its first chip's, and the only one that a 950 has.
  if (!npu_smi.ask(question) && device.chip == 0) question = Question::board(device.card);
  NPUKIT_ASSIGN(const std::string board, npu_smi.ask(question));
  const auto address = parse_pci_address(board_field(board, "PCIe Bus Info").value_or(""));
  if (address) return *address;
  return Failure(npu_smi.unreadable(question, {.message = "it has no address in 'PCIe Bus Info'"}));
}

Result<std::vector<Device>> devices_from_npu_smi(NpuSmi& npu_smi) {
  NPUKIT_ASSIGN(const std::string map, npu_smi.ask(Question::device_map()));
  auto devices = parse_device_map(map);
  if (!devices) return Failure(npu_smi.unreadable(Question::device_map(), devices.error()));
  // One call gives every address, where the board query takes one for each chip.
  const auto bus_ids = parse_bus_ids(npu_smi.ask(Question::summary()).value_or(""));
  for (Device& device : *devices) {
    const auto listed = bus_ids.find({device.card, device.chip});
    const auto address = listed != bus_ids.end() ? Result<std::string>(listed->second)
                                                 : address_from_board(npu_smi, device);
    device.pci_address = address.value_or("");
    if (address) continue;
    if (address.error().code == ErrorCode::Timeout) return Failure(address.error());
    device.pci_problem = address.error();
  }
  return devices;
}

std::string pci_file(const Device& device, const char* name, const std::string& root) {
  return std::string(trim(read_text(pci_folder(device.pci_address, root) + name).value_or("")));
}

void find_families(NpuSmi& npu_smi, const std::string& root, std::vector<Device>& devices) {
  std::map<std::string, Family> by_name;  // Spares a query for each further card.
  for (Device& device : devices) {
    Family& family = device.family;
    if (family == Family::Unknown) family = family_of_pci_id(pci_file(device, "/device", root));
    if (family == Family::Unknown) family = by_name[device.name];
    if (family == Family::Unknown) {
      const std::string board = npu_smi.ask(Question::board(device.card)).value_or("");
      family = family_of_pci_id(board_field(board, "PCI Device ID").value_or(""));
    }
    if (family == Family::Unknown) family = family_of_name(device.name);
    by_name[device.name] = family;
  }
}

Status affinity_from_npu_smi(NpuSmi& npu_smi, std::vector<Device>& devices) {
  const Question question = Question::topology();
  const Result<Captured>& reply = npu_smi.reply(question);
  if (reply && is_refusal(reply->output + reply->errors)) return {};
  NPUKIT_ASSIGN(const std::string table, npu_smi.ask(question));
  auto rows = parse_affinity(table);
  if (!rows) return Failure(npu_smi.unreadable(question, rows.error()));
  for (Device& device : devices) {
    if (!device.affinity.empty()) continue;
    const auto die = rows->find(fmt::format("Phy-ID{}", device.physical_id.value_or(device.id)));
    device.affinity = die != rows->end() ? die->second : (*rows)[fmt::format("NPU{}", device.card)];
  }
  return {};
}

// DCMI names node 0 for a device whose node is unknown, and cuts long lists short.
bool confirm_dcmi_affinity(const std::string& root, std::vector<Device>& devices) {
  const auto is_told = [&](const Device& device) {
    return !device.affinity.empty() && pci_file(device, "/numa_node", root) != "-1";
  };
  const bool complete = std::ranges::all_of(devices, is_told);
  for (Device& device : devices) {
    // Each Ascend 950 is planned by itself, and npu-smi knows no affinity on a UB board.
    const bool stands_alone = device.family == Family::Ascend950 && is_told(device);
    if (!complete && !stands_alone) {
      device.affinity.clear();
    } else if (const auto node = node_of_pci_device(device.pci_address, root)) {
      device.affinity = cpus_of_node(*node, root);
    }
  }
  return complete;
}

void affinity_from_sysfs(const std::string& root, std::vector<Device>& devices) {
  for (Device& device : devices) {
    const auto node = node_of_pci_device(device.pci_address, root);
    if (node) device.affinity = cpus_of_node(*node, root);
  }
}

}  // namespace

Status find_devices(NpuSmi& npu_smi, const std::string& root, Host& host) {
  const auto from_dcmi = dcmi_table(root).and_then(parse_dcmi_table);
  if (from_dcmi) {
    host.devices = *from_dcmi;
  } else if (!root.empty() && from_dcmi.error().code == ErrorCode::Corrupt) {
    // npu-smi alone may describe the host differently, so the capture would give another plan.
    return fail(ErrorCode::Corrupt, "{}/dcmi.txt is damaged: {}", root, from_dcmi.error().message);
  } else {
    log(LogLevel::Debug, "asking npu-smi: {}", from_dcmi.error().message);
    NPUKIT_ASSIGN(host.devices, devices_from_npu_smi(npu_smi));
  }
  find_families(npu_smi, root, host.devices);
  if (from_dcmi && confirm_dcmi_affinity(root, host.devices)) return {};

  // npu-smi goes before sysfs, since it knows where the firmware's word is not to be trusted.
  const Status told = affinity_from_npu_smi(npu_smi, host.devices);
  if (told) return {};
  if (from_dcmi && told.error().code == ErrorCode::NotFound) {
    affinity_from_sysfs(root, host.devices);
  } else {
    host.affinity_problem = told.error();
  }
  return {};
}

Family family_of_pci_id(std::string_view id) {
  for (const Product& product : kProducts) {
    if (product.pci_id == lower_case(id)) return product.family;
  }
  return Family::Unknown;
}

Family family_of_name(std::string_view name) {
  if (name == "Ascend910") return Family::A3;
  if (name.starts_with("Ascend")) name = trim(name.substr(6));
  if (name.starts_with("950")) return Family::Ascend950;
  if (name.starts_with("310P")) return Family::Ascend310P;
  if (name.starts_with("910_93")) return Family::A3;
  // A bare 910B is a model of the first 910.
  if ((name.starts_with("910B") && name.size() > 4) || name.starts_with("A2")) return Family::A2;
  if (name.starts_with("910")) return Family::Ascend910;
  return name == "310" ? Family::Ascend310 : Family::Unknown;
}

std::string_view to_string(Family family) {
  for (const Product& product : kProducts) {
    if (product.family == family) return product.title;
  }
  return "unknown";
}

}  // namespace npukit::topology
