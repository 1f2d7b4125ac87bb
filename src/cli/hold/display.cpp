#include "cli/hold/display.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/size.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "hold/visible_devices.h"

namespace npukit::cli::hold_commands {
namespace {

Colour colour_of(HoldState state) {
  if (state == HoldState::Held) return Colour::Green;
  return state == HoldState::Failed ? Colour::Red : Colour::Yellow;
}

}  // namespace

FillProgress::FillProgress(int count)
    : on_terminal_(is_terminal(STDERR_FILENO)), count_(static_cast<std::size_t>(count)) {}

FillProgress::~FillProgress() {
  if (on_terminal_) say(kEraseLine);
}

void FillProgress::show(const std::vector<DeviceHold>& devices) {
  std::string text = on_terminal_ ? kEraseLine : "";
  std::uint64_t held = 0;
  std::uint64_t requested = 0;
  std::size_t full = 0;
  for (const DeviceHold& one : devices) {
    held += one.held_bytes;
    requested += one.requested_bytes;
    full += one.state == HoldState::Held ? 1 : 0;
    if (!reported_.emplace(one.device, one.state).second) continue;
    if (!one.problem.empty()) {
      text += fmt::format("npukit: device {}: {}\n", one.device, printable(one.problem));
    } else if (one.state == HoldState::Waiting && count_ > 0) {
      if (&one != &devices.front()) continue;
      text += fmt::format("npukit: waiting until {} of {} can give the memory\n", count_,
                          counted(devices.size(), "device"));
    } else if (one.state == HoldState::Waiting) {
      text += fmt::format("npukit: device {}: waiting for memory, with {} so far\n", one.device,
                          format_size(one.held_bytes));
    }
  }
  if (on_terminal_) {
    const std::size_t wanted = count_ > 0 ? count_ : devices.size();
    if (wanted < devices.size()) requested = requested / devices.size() * wanted;
    text += fmt::format("{} {} of {}, {}/{} devices full", bar(held, requested), format_size(held),
                        format_size(requested), full, wanted);
  }
  say(text);
}

std::string table_of(const std::vector<DeviceHold>& devices, int descriptor) {
  static constexpr const char* kRow = "{:>6}  {:>10}  {:>10}  {:>10}  {:>10}  {}\n";
  std::string table = fmt::format(kRow, "Device", "Held", "Asked", "Free", "Total", "State");
  for (const DeviceHold& one : devices) {
    const auto if_known = [&](std::uint64_t bytes) {
      return one.total_bytes != 0 || bytes != 0 ? format_size(bytes) : "-";
    };
    table +=
        fmt::format(kRow, one.device, format_size(one.held_bytes), if_known(one.requested_bytes),
                    if_known(one.free_bytes), if_known(one.total_bytes),
                    coloured(to_string(one.state), colour_of(one.state), descriptor));
  }
  return table;
}

std::string json_of(const Hold& hold) {
  Json devices = Json::array();
  for (const DeviceHold& one : hold.devices()) {
    devices.push_back({{"device", one.device},
                       {"host_device", npukit::hold::host_device(hold.runtime(), one.device)},
                       {"state", to_string(one.state)},
                       {"held_bytes", one.held_bytes},
                       {"requested_bytes", one.requested_bytes},
                       {"free_bytes", one.free_bytes},
                       {"total_bytes", one.total_bytes},
                       {"problem", one.problem}});
  }
  const Json report = {{"id", hold.id()},
                       {"pid", getpid()},
                       {"runtime", hold.runtime()},
                       {"complete", hold.status().has_value()},
                       {"devices", devices}};
  return json_line(report);
}

}  // namespace npukit::cli::hold_commands
