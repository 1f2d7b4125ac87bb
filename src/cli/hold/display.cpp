#include "cli/hold/display.h"

#include <fmt/core.h>
#include <unistd.h>

#include "base/environment.h"
#include "base/file.h"
#include "base/size.h"
#include "cli/output.h"
#include "hold/visible_devices.h"

namespace npukit::cli::hold_commands {
namespace {

constexpr const char* kEraseLine = "\r\x1b[K";

bool takes_escapes(int descriptor) {
  return isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

std::string coloured(HoldState state) {
  constexpr int kRed = 31, kGreen = 32, kYellow = 33;
  const int colour = state == HoldState::Held     ? kGreen
                     : state == HoldState::Failed ? kRed
                                                  : kYellow;
  return fmt::format("\x1b[{}m{}\x1b[0m", colour, to_string(state));
}

}  // namespace

void say(const std::string& text) { (void)write_all(STDERR_FILENO, "standard error", text); }

FillProgress::FillProgress() : on_terminal_(takes_escapes(STDERR_FILENO)) {}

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
    } else if (one.state == HoldState::Waiting) {
      text += fmt::format("npukit: device {}: waiting for memory, with {} so far\n", one.device,
                          format_size(one.held_bytes));
    }
  }
  if (on_terminal_) {
    constexpr std::size_t kWidth = 24;
    const std::size_t done =
        std::min(kWidth, kWidth * held / std::max<std::uint64_t>(requested, 1));
    text += fmt::format("[{:{}}] {} of {}, {}/{} devices full", std::string(done, '#'), kWidth,
                        format_size(held), format_size(requested), full, devices.size());
  }
  say(text);
}

std::string table_of(const std::vector<DeviceHold>& devices, int descriptor) {
  static constexpr const char* kRow = "{:>6}  {:>10}  {:>10}  {:>10}  {:>10}  {}\n";
  const bool in_colour = takes_escapes(descriptor) && !environment("NO_COLOR");
  std::string table = fmt::format(kRow, "DEVICE", "HELD", "ASKED", "FREE", "TOTAL", "STATE");
  for (const DeviceHold& one : devices) {
    const auto if_known = [&](std::uint64_t bytes) {
      return one.total_bytes != 0 || bytes != 0 ? format_size(bytes) : "-";
    };
    table +=
        fmt::format(kRow, one.device, format_size(one.held_bytes), if_known(one.requested_bytes),
                    if_known(one.free_bytes), if_known(one.total_bytes),
                    in_colour ? coloured(one.state) : to_string(one.state));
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
  return report.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace npukit::cli::hold_commands
