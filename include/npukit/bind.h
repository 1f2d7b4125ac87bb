// Giving each NPU worker its own CPUs, memory node and interrupts.
//
// Every call is thread-safe, and any number of processes may bind at once. See docs/bind.md.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::bind {

using Cpus = std::set<int>;

enum class Mode { Auto, TopoAffinity, GlobalSlice };

std::string_view to_string(Mode mode);
Result<Mode> parse_mode(std::string_view text);

struct Options {
  std::string host;        // A folder from `npukit bind capture`. Empty for the live host.
  Mode mode = Mode::Auto;  // Auto reads NPUKIT_BIND_MODE, then chooses by the host.
  Cpus cpus;               // Plan within these. Empty reads NPUKIT_BIND_CPUS, then the cpuset.
  // At most one of these selects a device. Without either, plan() gives every visible device, and
  // the other calls take the rank from LOCAL_RANK.
  std::optional<int> device;   // A logical id.
  std::optional<int> rank;     // A place among the visible devices, in ascending order.
  bool mode_is_final = false;  // Even Auto, so that NPUKIT_BIND_MODE is not read.
};

// The five roles of one device's CPUs. An Ascend 950 has only `main`.
struct DevicePlan {
  int device = 0;
  Cpus main;
  std::optional<int> sq_cpu;
  std::optional<int> cq_cpu;
  std::optional<int> acl_cpu;
  std::optional<int> release_cpu;
  int numa_node = 0;  // Where memory goes: the node of the pool's first CPU.
  std::string pci_address;
  std::optional<int> sq_irq;
  std::optional<int> cq_irq;
  std::string reason;  // Why the device got these CPUs.

  [[nodiscard]] Cpus irq_cpus() const;
  [[nodiscard]] Cpus pool() const;
  bool operator==(const DevicePlan&) const = default;
};

struct Skipped {
  std::string what;
  std::string why;
};

struct Plan {
  Mode mode = Mode::Auto;  // The one that was used; never Auto.
  std::string reason;      // Why that mode.
  std::vector<DevicePlan> devices;
  std::vector<Skipped> skipped;  // Ascend 950 devices that stay unbound.
  Cpus uvb_cpus;                 // For the Ascend 950's polling threads.
  std::vector<std::string> warnings;

  // An error that names the cause, if a selected device is skipped.
  [[nodiscard]] Status status() const;
};

// Changes nothing. A device's plan does not depend on which others are selected or visible.
Result<Plan> plan(const Options& options = {});

// One thread or interrupt whose mask was changed.
struct Change {
  std::string role;  // main, acl, release, uvb, sq or cq.
  int id = 0;        // Of the thread or interrupt.
  std::string name;
  Cpus before;
  Cpus after;
};

struct Binding {
  pid_t pid = 0;
  Mode mode = Mode::Auto;
  std::optional<DevicePlan> plan;  // Set by every call that succeeds.
  std::vector<Change> changes;
  std::uint64_t migrated_bytes = 0;
  std::vector<Skipped> skipped;
  std::vector<std::string> warnings;
};

struct ApplyOptions {
  bool migrate = false;  // Move the process's private pages to the plan's node.
  bool dry_run = false;  // Only report what would change. It needs the same rights.
};

// Binds a running process, after recording its masks for undo(). What may not be moved (interrupts,
// pages) is listed as skipped. A device that gets no CPUs is an error. After an error, every mask
// is as it was.
Result<Binding> apply(pid_t pid, const Options& options, const ApplyOptions& how = {});

struct Finished {
  Binding binding;
  int exit_status = 0;  // 128 plus the signal, if one ended the program.
};

// Runs a program that is bound from its first instruction, and binds the runtime's threads, in it
// and its descendants, as they appear. The calling thread stays on the program's CPUs and node.
// Signals are passed on, so the caller's other threads must have them blocked.
Result<Finished> run(const std::vector<std::string>& command, const Options& options,
                     const std::function<void(const Binding&)>& before_start = {});

struct Finding {
  std::string kind;  // drift, overlap, remote_pages or irqbalance.
  pid_t pid = 0;
  std::string message;
};

struct CheckedWorker {
  pid_t pid = 0;
  DevicePlan plan;
  std::size_t threads = 0;
  std::uint64_t private_bytes = 0;
  std::uint64_t remote_bytes = 0;
};

struct CheckReport {
  std::vector<CheckedWorker> workers;
  std::vector<Finding> findings;  // Empty if all is as planned.
  std::vector<std::string> warnings;
};

// Compares every bound worker, or one, with the plan that it was given. With a pid and a device or
// rank, compares any process with a fresh plan.
Result<CheckReport> check(std::optional<pid_t> pid = {}, const Options& options = {});

struct UndoReport {
  std::vector<pid_t> pids;  // The workers that were restored.
  std::vector<Change> changes;
  std::vector<Skipped> skipped;
  // What could not be restored. Its journal is kept for another try.
  std::vector<std::string> failures;
};

// Restores the masks from before the first binding, of every worker or of one. Pages stay put.
Result<UndoReport> undo(std::optional<pid_t> pid = {});

}  // namespace npukit::bind
