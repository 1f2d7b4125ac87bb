#include "topology/host.h"

#include <sys/stat.h>

#include "base/errors.h"
#include "topology/cpus.h"
#include "topology/devices.h"
#include "topology/interrupts.h"

namespace npukit::topology {

std::optional<int> Host::node_of(int cpu) const {
  for (const auto& [node, cpus] : nodes) {
    if (cpus.contains(cpu)) return node;
  }
  return std::nullopt;
}

Result<Host> discover(const HostQuery& query) {
  struct stat folder{};
  if (!query.root.empty() && (stat(query.root.c_str(), &folder) != 0 || !S_ISDIR(folder.st_mode))) {
    return fail(ErrorCode::NotFound, "{} is not a folder; `npukit bind capture` makes a capture",
                query.root);
  }
  Host host;
  NPUKIT_TRY(find_cpus(query, host));
  NpuSmi npu_smi(query.root);
  NPUKIT_TRY(find_devices(npu_smi, query.root, host));
  find_interrupts(query.root, host);
  return host;
}

}  // namespace npukit::topology
