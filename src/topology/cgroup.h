// Finding a process's cgroup.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace npukit::topology {

// The folders of the process's cgroup and its visible ancestors, outermost first. `controller`
// names a v1 hierarchy, or is empty for v2. `process` is a pid or "self"; `root` is as in numa.h.
std::vector<std::string> cgroup_folders(std::string_view controller, std::string_view process,
                                        const std::string& root);

}  // namespace npukit::topology
