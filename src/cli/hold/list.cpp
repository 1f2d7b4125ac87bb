#include <ctime>

#include "base/errors.h"
#include "base/size.h"
#include "cli/hold/commands.h"
#include "cli/output.h"
#include "npukit/hold.h"

namespace npukit::cli::hold_commands {
namespace {

Json to_json(const std::vector<HoldListing>& holds) {
  Json list = Json::array();
  for (const HoldListing& hold : holds) {
    Json devices = Json::array();
    for (const HoldListing::Device& one : hold.devices) {
      devices.push_back({{"device", one.device},
                         {"host_device", one.host_device},
                         {"state", one.state},
                         {"held_bytes", one.held_bytes},
                         {"requested_bytes", one.requested_bytes}});
    }
    list.push_back({{"id", hold.id},
                    {"user", hold.user},
                    {"uid", hold.uid},
                    {"pid", hold.pid},
                    {"started", hold.started},
                    {"runtime", hold.runtime},
                    {"label", hold.label},
                    {"devices", devices}});
  }
  return {{"holds", list}};
}

std::string age_of(const HoldListing& hold) {
  const std::int64_t now = std::time(nullptr);
  const std::int64_t seconds = now - std::clamp<std::int64_t>(hold.started, 0, now);
  return fmt::format("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

void print(const std::vector<HoldListing>& holds) {
  if (holds.empty()) {
    fmt::print("There are no holds.\n");
    return;
  }
  Table rows = {{"ID", "User", "PID", "Age", "Device", "Held", "Asked", "State", "Label"}};
  for (const HoldListing& hold : holds) {
    for (const HoldListing::Device& one : hold.devices) {
      rows.push_back({hold.id, printable(hold.user), std::to_string(hold.pid), age_of(hold),
                      printable(hold.runtime + ":" + one.host_device), format_size(one.held_bytes),
                      format_size(one.requested_bytes), printable(one.state),
                      printable(hold.label)});
    }
  }
  print_table(rows);
}

Result<ExitStatus> run_list(bool json) {
  NPUKIT_ASSIGN(const auto holds, list_holds());
  json ? print_json(to_json(holds)) : print(holds);
  return ExitStatus::Done;
}

}  // namespace

void add_list(Command hold) {
  hold.command("list", "Show who holds what on this host", "npukit hold list").runs(run_list);
}

}  // namespace npukit::cli::hold_commands
