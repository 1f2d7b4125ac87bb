#include "cli/bind/reports.h"
#include "cli/output.h"

namespace npukit::cli {
namespace {

std::string as_list(std::optional<int> cpu) { return cpu ? std::to_string(*cpu) : ""; }

Json json_of(const bind::DevicePlan& plan) {
  return {{"device", plan.device},
          {"irq", format_cpu_list(plan.irq_cpus())},
          {"main", format_cpu_list(plan.main)},
          {"acl", as_list(plan.acl_cpu)},
          {"release", as_list(plan.release_cpu)},
          {"numa_node", plan.numa_node},
          {"sq_irq", or_null(plan.sq_irq)},
          {"cq_irq", or_null(plan.cq_irq)}};
}

Json json_of(const bind::Skipped& skipped) {
  return {{"what", skipped.what}, {"why", skipped.why}};
}

Json json_of(const bind::Change& change) {
  return {{"role", change.role},
          {"id", change.id},
          {"name", change.name},
          {"before", format_cpu_list(change.before)},
          {"after", format_cpu_list(change.after)}};
}

Json json_of(const bind::Finding& finding) {
  return {{"kind", finding.kind}, {"pid", finding.pid}, {"message", finding.message}};
}

Json json_of(const bind::CheckedWorker& worker) {
  return {{"pid", worker.pid},
          {"plan", json_of(worker.plan)},
          {"threads", worker.threads},
          {"private_bytes", worker.private_bytes},
          {"remote_bytes", worker.remote_bytes}};
}

Json json_of(const topology::Device& device) {
  return {{"device", device.id},
          {"card", device.card},
          {"chip", device.chip},
          {"name", device.name},
          {"family", to_string(device.family)},
          {"pci_address", device.pci_address},
          {"affinity", format_cpu_list(device.affinity)},
          {"sq_irq", or_null(device.sq_irq)},
          {"cq_irq", or_null(device.cq_irq)}};
}

template <typename Item>
Json json_of(const std::vector<Item>& items) {
  Json array = Json::array();
  for (const Item& item : items) array.push_back(json_of(item));
  return array;
}

Json json_of(const bind::Binding& binding) {
  return {{"pid", binding.pid},
          {"mode", to_string(binding.mode)},
          {"plan", json_of(*binding.plan)},
          {"changes", json_of(binding.changes)},
          {"skipped", json_of(binding.skipped)},
          {"warnings", binding.warnings}};
}

}  // namespace

void print_as_json(const topology::Host& host) {
  Json nodes = Json::array();
  for (const auto& [node, cpus] : host.nodes) {
    nodes.push_back({{"node", node}, {"cpus", format_cpu_list(cpus)}});
  }
  print_json({{"machine", host.machine},
              {"allowed", format_cpu_list(host.allowed)},
              {"threads_per_core", host.threads_per_core},
              {"nodes", nodes},
              {"devices", json_of(host.devices)},
              {"warnings", host.warnings}});
}

void print_as_json(const bind::Plan& plan) {
  Json reasons = Json::array();
  for (const bind::DevicePlan& device : plan.devices) {
    reasons.push_back({{"device", device.device}, {"reason", device.reason}});
  }
  print_json({{"mode", to_string(plan.mode)},
              {"mode_reason", plan.reason},
              {"complete", plan.skipped.empty()},
              {"plan", json_of(plan.devices)},
              {"reasons", reasons},
              {"uvb", format_cpu_list(plan.uvb_cpus)},
              {"skipped", json_of(plan.skipped)},
              {"warnings", plan.warnings}});
}

void print_as_json(const Applied& applied) {
  Json object = json_of(applied.binding);
  object["migrated_bytes"] = applied.binding.migrated_bytes;
  object["dry_run"] = applied.how.dry_run;
  print_json(object);
}

void print_as_json(const bind::Finished& finished) {
  Json object = json_of(finished.binding);
  object.erase("pid");  // A program can end before its pid is seen.
  object["exit_status"] = finished.exit_status;
  print_json(object);
}

void print_as_json(const bind::CheckReport& report) {
  print_json({{"ok", report.findings.empty()},
              {"workers", json_of(report.workers)},
              {"findings", json_of(report.findings)},
              {"warnings", report.warnings}});
}

void print_as_json(const bind::UndoReport& report) {
  print_json({{"pids", report.pids},
              {"changes", json_of(report.changes)},
              {"skipped", json_of(report.skipped)},
              {"failures", report.failures}});
}

}  // namespace npukit::cli
