#include <fmt/core.h>

#include "base/size.h"
#include "cli/bind/reports.h"
#include "cli/output.h"

namespace npukit::cli {
namespace {

constexpr std::size_t kCpusPerLine = 64;
constexpr std::size_t kCpusPerGroup = 8;

std::string shown(std::optional<int> number) { return number ? std::to_string(*number) : "-"; }

std::string shown(const CpuSet& cpus) { return cpus.empty() ? "-" : format_cpu_list(cpus); }

void print_plans(const std::vector<bind::DevicePlan>& plans) {
  Table rows = {{"Device", "IRQ CPUs", "Main", "ACL", "Release", "Node", "SQ IRQ", "CQ IRQ"}};
  for (const bind::DevicePlan& plan : plans) {
    rows.push_back({shown(plan.device), shown(plan.irq_cpus()), shown(plan.main),
                    shown(plan.acl_cpu), shown(plan.release_cpu), shown(plan.numa_node),
                    shown(plan.sq_irq), shown(plan.cq_irq)});
  }
  if (!plans.empty()) print_table(rows);
}

void print_skipped(const std::vector<bind::Skipped>& skipped) {
  for (const auto& [what, why] : skipped) fmt::print("Skipped {}: {}\n", what, printable(why));
}

// A worker has hundreds of threads, so those that change alike share a row.
void print_changes(const std::vector<bind::Change>& changes) {
  std::map<std::vector<std::string>, std::vector<int>> alike;
  for (const bind::Change& change : changes) {
    alike[{change.role, shown(change.before), shown(change.after)}].push_back(change.id);
  }
  Table rows = {{"Role", "From CPUs", "To CPUs", "What"}};
  for (const auto& [cells, ids] : alike) {
    const bool is_irq = cells[0] == "sq" || cells[0] == "cq";
    const char* noun = is_irq ? "interrupt" : "thread";
    rows.emplace_back(cells).push_back(ids.size() == 1 ? fmt::format("{} {}", noun, ids[0])
                                                       : counted(ids.size(), noun));
  }
  if (!changes.empty()) print_table(rows);
}

void draw_cpus(const CpuSet& cpus, const CpuSet& allowed) {
  std::size_t drawn = 0;
  for (const int cpu : cpus) {
    if (drawn % kCpusPerLine == 0) fmt::print("|   ");
    if (drawn % kCpusPerGroup == 0) fmt::print(" ");
    fmt::print("{}", allowed.contains(cpu) ? '#' : '.');
    ++drawn;
    if (drawn % kCpusPerLine == 0 || drawn == cpus.size()) fmt::print("\n");
  }
}

void draw_devices(const topology::Host& host, std::optional<int> node) {
  Table rows;
  for (const topology::Device& device : host.devices) {
    const auto home =
        device.affinity.empty() ? std::nullopt : host.node_of(*device.affinity.begin());
    if (home != node) continue;
    rows.push_back({fmt::format("|    device {}", device.id),
                    fmt::format("card {} chip {}", device.card, device.chip),
                    fmt::format("{} ({})", printable(device.name), to_string(device.family)),
                    device.pci_address, "near " + shown(device.affinity),
                    fmt::format("SQ {} CQ {}", shown(device.sq_irq), shown(device.cq_irq))});
  }
  if (!node && !rows.empty()) fmt::print("+- no known node\n");
  print_table(rows);
}

}  // namespace

void print_as_text(const topology::Host& host) {
  fmt::print("{}, {} per core, allowed CPUs {} (drawn as #)\n", printable(host.machine),
             counted(host.threads_per_core, "thread"), shown(host.allowed));
  for (const auto& [node, cpus] : host.nodes) {
    fmt::print("+- node {}: {}\n", node, cpus.empty() ? "no CPUs" : "CPUs " + shown(cpus));
    draw_cpus(cpus, host.allowed);
    draw_devices(host, node);
  }
  draw_devices(host, std::nullopt);
}

void print_as_text(const bind::Plan& plan) {
  fmt::print("Mode {}: {}\n\n", to_string(plan.mode), plan.reason);
  print_plans(plan.devices);
  if (!plan.devices.empty()) fmt::print("\n");
  for (const bind::DevicePlan& device : plan.devices) {
    fmt::print("Device {}: {}\n", device.device, device.reason);
  }
  if (!plan.uvb_cpus.empty()) fmt::print("uvb_poll_window_thread: CPUs {}\n", shown(plan.uvb_cpus));
  print_skipped(plan.skipped);
}

void print_as_text(const Applied& applied) {
  const auto& [binding, how] = applied;
  fmt::print("{} process {} for device {}\n\n", how.dry_run ? "Would bind" : "Bound", binding.pid,
             binding.plan->device);
  print_plans({*binding.plan});
  fmt::print("\n{}", binding.changes.empty() ? "No mask needs changing.\n" : "");
  print_changes(binding.changes);
  if (how.migrate) {
    fmt::print("{} {} to node {}\n", how.dry_run ? "Would migrate" : "Migrated",
               format_size(binding.migrated_bytes), binding.plan->numa_node);
  }
  print_skipped(binding.skipped);
}

void print_as_text(const bind::CheckReport& report) {
  if (report.workers.empty()) return fmt::print("This user has no bound worker.\n");
  Table rows = {{"Process", "Device", "CPUs", "Threads", "Node", "Private memory", "Remote"}};
  for (const bind::CheckedWorker& worker : report.workers) {
    rows.push_back({shown(worker.pid), shown(worker.plan.device), shown(worker.plan.pool()),
                    std::to_string(worker.threads), shown(worker.plan.numa_node),
                    format_size(worker.private_bytes), format_size(worker.remote_bytes)});
  }
  print_table(rows);
  fmt::print("\n{}", report.findings.empty() ? "All is as planned.\n" : "");
  for (const bind::Finding& finding : report.findings) {
    fmt::print("{}: process {}: {}\n", finding.kind, finding.pid, printable(finding.message));
  }
}

void print_as_text(const bind::UndoReport& report) {
  for (const pid_t pid : report.pids) fmt::print("Restored process {}\n", pid);
  print_changes(report.changes);
  print_skipped(report.skipped);
  if (report.pids.empty() && report.skipped.empty() && report.failures.empty()) {
    fmt::print("Nothing to undo.\n");
  }
}

}  // namespace npukit::cli
