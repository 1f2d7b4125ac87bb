// A description of an NPU host, and its discovery.
#pragma once

#include <sys/types.h>

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/cpu_set.h"

namespace npukit::topology {

enum class Family { Unknown, Ascend310, Ascend310P, Ascend910, A2, A3, Ascend950 };

std::string_view to_string(Family family);

struct Device {
  int id = 0;  // Logical, as in ASCEND_RT_VISIBLE_DEVICES.
  int card = 0;
  int chip = 0;
  std::optional<int> physical_id;
  std::string name;
  Family family = Family::Unknown;
  std::string pci_address;           // In lower case. Empty if nothing told it,
  std::optional<Error> pci_problem;  // for this reason.
  CpuSet affinity;                   // The CPUs near the device. Empty if unknown.
  std::optional<int> sq_irq;
  std::optional<int> cq_irq;
};

struct Host {
  std::string machine;          // As `uname -m` prints it.
  std::map<int, CpuSet> nodes;  // A node may have no CPUs.
  CpuSet allowed;
  // The allowed CPUs of each core, ascending, and the cores by their lowest CPU.
  std::vector<std::vector<int>> cores;
  int threads_per_core = 1;
  std::vector<Device> devices;  // By ascending id.
  // Why affinity could not be read. A host that declines to tell is no problem.
  std::optional<Error> affinity_problem;
  std::vector<std::string> warnings;

  [[nodiscard]] std::optional<int> node_of(int cpu) const;
};

struct HostQuery {
  std::string root;  // A capture, or empty for the live host.
  pid_t pid = 0;     // On the live host, whose cpuset counts. 0 is the caller.
  CpuSet within;     // Unless empty, no other CPU is allowed.
};

// Changes nothing. Thread-safe.
Result<Host> discover(const HostQuery& query = {});

}  // namespace npukit::topology
