#include "base/errors.h"
#include "bind/plan.h"
#include "cli/bind/commands.h"
#include "cli/bind/reports.h"

namespace npukit::cli {
namespace {

Result<ExitStatus> run_topology(const bind::Options& options, bool json) {
  NPUKIT_ASSIGN(const auto query, bind::host_query(options));
  NPUKIT_ASSIGN(topology::Host host, topology::discover(query));
  if (host.affinity_problem) host.warnings.push_back(host.affinity_problem->message);
  for (const topology::Device& device : host.devices) {
    if (device.pci_problem) host.warnings.push_back(device.pci_problem->message);
  }
  print_warnings(host.warnings);
  print_report(host, json);
  return ExitStatus::Done;
}

}  // namespace

void add_bind_topology(Command group) {
  const auto options = std::make_shared<bind::Options>();
  Command command =
      group.command("topology", "Draw the host's nodes, CPUs and devices", "npukit bind topology");
  add_host_options(command, *options);
  command.runs(with(options, run_topology));
}

}  // namespace npukit::cli
