// A captured host: npu-smi's tables, DCMI's, and files of /proc and /sys. And the plans made of it.
#include "topology/host.h"

#include "bind/planner.h"
#include "harness.h"
#include "topology/cgroup.h"

namespace npukit::fuzz {

void fuzz_host(std::string_view input) {
  const std::string& root = unpack_files(input);
  for (const char* controller : {"", "cpuset"}) topology::cgroup_folders(controller, "self", root);
  const auto host = topology::discover({.root = root});
  if (!host) return;
  const std::vector<int> devices = bind::visible_devices(*host, "").value();
  require(devices.size() == host->devices.size());
  // The last line is also ASCEND_RT_VISIBLE_DEVICES.
  std::ignore = bind::visible_devices(*host, input.substr(input.rfind('\n') + 1));

  for (const auto mode : {bind::Mode::Auto, bind::Mode::TopoAffinity, bind::Mode::GlobalSlice}) {
    const auto plan = bind::make_plan(*host, devices, mode);
    if (!plan) continue;
    CpuSet taken;
    for (const bind::DevicePlan& device : plan->devices) {
      require(!device.main.empty());
      for (const int cpu : device.pool()) {
        require(host->allowed.contains(cpu));
        require(taken.insert(cpu).second);
      }
    }
  }
}

}  // namespace npukit::fuzz
