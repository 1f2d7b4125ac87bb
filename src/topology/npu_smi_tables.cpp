#include "topology/npu_smi_tables.h"

#include <algorithm>

#include "base/errors.h"
#include "base/literal.h"
#include "base/text.h"
#include "topology/files.h"

namespace npukit::topology {
namespace {

using Cells = std::vector<std::string_view>;

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// A tab or two spaces end a cell. One space does not: "Chip Name", "Ascend 910B4".
Cells cells_of(std::string_view line) {
  Cells cells;
  for (line = trim(line); !line.empty();) {
    const auto end = std::min({line.find("  "), line.find('\t'), line.size()});
    cells.push_back(trim(line.substr(0, end)));
    line = trim(line.substr(end));
  }
  return cells;
}

std::optional<std::size_t> column_of(const Cells& header, std::string_view title) {
  const auto found = std::find(header.begin(), header.end(), title);
  if (found == header.end()) return std::nullopt;
  return found - header.begin();
}

std::optional<int> leading_number(std::string_view cell) {
  const Cells words = words_of(cell);
  return words.empty() ? std::nullopt : parse_integer<int>(words[0]);
}

bool is_device_label(std::string_view word) {
  return (word.starts_with("NPU") && parse_integer<unsigned>(word.substr(3))) ||
         (word.starts_with("Phy-ID") && parse_integer<unsigned>(word.substr(6)));
}

Failure bad_row(std::string_view line) {
  std::string shown;
  for (const std::string_view word : words_of(line)) shown.append(word).append(" ");
  return fail(ErrorCode::Corrupt, "the row {} does not fit the header",
              as_literal(trim(shown).substr(0, 200)));
}

// Nothing for a row that is not a device, such as a card's Mcu.
Result<std::optional<Device>> parse_map_row(const Cells& header, std::string_view line) {
  const Cells row = cells_of(line);
  if (row.size() != header.size()) return bad_row(line);
  const auto cell = [&](std::string_view title) {
    const auto column = column_of(header, title);
    return column ? row[*column] : std::string_view{};
  };
  // The 950 has no logic id: its NPU ID is the device.
  const auto logic = cell(column_of(header, "Chip Logic ID") ? "Chip Logic ID" : "NPU ID");
  if (logic == "-" || lower_case(cell("Chip Name")) == "mcu") return std::nullopt;
  const int id = parse_integer<int>(logic).value_or(-1);
  const int card = parse_integer<int>(cell("NPU ID")).value_or(-1);
  const int chip = parse_integer<int>(cell("Chip ID")).value_or(-1);
  if (id < 0 || card < 0 || chip < 0) return bad_row(line);
  return Device{id, card, chip, parse_integer<int>(cell("Chip Phy-ID")),
                std::string(cell("Chip Name"))};
}

}  // namespace

Result<std::vector<Device>> parse_device_map(std::string_view text) {
  Cells header;
  std::map<int, Device> by_id;
  for (const std::string_view line : split(text, '\n')) {
    if (header.empty()) {
      Cells cells = cells_of(line);
      if (column_of(cells, "NPU ID") && column_of(cells, "Chip ID")) header = std::move(cells);
      continue;
    }
    // Drivers print warnings among the rows. A damaged row must not pass for one: with a device
    // fewer, every pool would shift.
    if (!leading_number(line) && cells_of(line).size() < header.size() - 1) continue;
    NPUKIT_ASSIGN(const auto device, parse_map_row(header, line));
    if (device && !by_id.emplace(device->id, *device).second) {
      return fail(ErrorCode::Corrupt, "it lists device {} twice", device->id);
    }
  }
  if (header.empty()) {
    return fail(ErrorCode::Corrupt, "it has no header with 'NPU ID' and 'Chip ID'");
  }
  if (by_id.empty()) return fail(ErrorCode::Corrupt, "it lists no device");
  std::vector<Device> devices;
  devices.reserve(by_id.size());
  for (auto& [id, device] : by_id) devices.push_back(std::move(device));
  return devices;
}

std::map<std::pair<int, int>, std::string> parse_bus_ids(std::string_view text) {
  std::map<std::pair<int, int>, std::string> addresses;
  std::optional<std::size_t> column;
  bool has_chips = false;
  std::optional<int> card;  // A chip's first line starts with its card, and its second with itself.
  for (const std::string_view line : split(text, '\n')) {
    Cells cells = split(trim(line), '|');
    for (std::string_view& cell : cells) cell = trim(cell);
    if (cells.empty()) continue;
    if (!column) {
      column = column_of(cells, "Bus-Id");
      has_chips = cells[0].starts_with("Chip");
      continue;
    }
    const auto address = *column < cells.size() ? parse_pci_address(cells[*column]) : std::nullopt;
    const auto chip = has_chips ? leading_number(cells[0]) : 0;
    if (address && card && chip) addresses[{*card, *chip}] = *address;
    card = address ? std::nullopt : leading_number(cells[0]);
  }
  return addresses;
}

Result<std::map<std::string, CpuSet>> parse_affinity(std::string_view text) {
  std::map<std::string, CpuSet> rows;
  Cells header;
  std::size_t column =
      0;  // Of the affinity in a row, which has its label before the header's cells.
  for (const std::string_view line : split(text, '\n')) {
    const Cells words = words_of(line);
    if (words.empty() || !is_device_label(words[0])) continue;
    if (header.empty()) {
      if (column_of(words, "X")) break;  // A row: the header is lost.
      header = words;
      if (!contains(line, "CPU Affinity")) return rows;
      column = column_of(header, "CPU").value_or(0) + 1;
      continue;
    }
    if (words.size() < column) return bad_row(line);
    std::string list(words.size() > column ? words[column] : "NA");
    for (auto next = column + 1; list.ends_with(',') && next < words.size(); ++next)
      list += words[next];
    const bool unknown = list == "NA" || list == "N/A" || list == "-";
    auto cpus = parse_cpu_list(unknown ? "" : list);
    if (!cpus) return fail(ErrorCode::Corrupt, "{} is not a list of CPUs", as_literal(list));
    rows[std::string(words[0])] = std::move(*cpus);
  }
  if (header.empty()) return fail(ErrorCode::Corrupt, "it has no header of NPU or Phy-ID labels");
  for (const std::string_view label : header) {
    if (is_device_label(label) && !rows.contains(std::string(label))) {
      return fail(ErrorCode::Corrupt, "it has no row for {}", label);
    }
  }
  return rows;
}

bool is_refusal(std::string_view text) {
  const std::string lower = lower_case(text);
  return !contains(text, "CPU Affinity") &&
         (contains(lower, "cannot be executed") || contains(lower, "not support") ||
          contains(lower, "unsupported"));
}

std::optional<std::string_view> board_field(std::string_view text, std::string_view key) {
  for (const std::string_view line : split(text, '\n')) {
    const auto colon = line.find(':');
    if (colon != std::string_view::npos && trim(line.substr(0, colon)) == key) {
      return trim(line.substr(colon + 1));
    }
  }
  return std::nullopt;
}

std::optional<std::string> parse_pci_address(std::string_view text) {
  std::string address = lower_case(text);
  std::string shape = address;
  for (char& c : shape) {
    if ((c >= '0' && c <= '9') || (c >= 'a' && c <= 'f')) c = '0';
  }
  if (shape != "0000:00:00.0" && shape != "00000:00:00.0") return std::nullopt;
  return address;
}

}  // namespace npukit::topology
