#include "topology/cgroup.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "base/file.h"
#include "base/text.h"

namespace npukit::topology {
namespace {

bool lists(std::string_view commas, std::string_view word) {
  return word.empty() ? commas.empty() : std::ranges::count(split(commas, ','), word) > 0;
}

// From lines such as "4:memory:/docker/abc" and "0::/system.slice".
std::optional<std::string_view> cgroup_in(std::string_view cgroups, std::string_view controller) {
  for (std::string_view line : split(cgroups, '\n')) {
    line.remove_prefix(line.find(':') + 1);
    const auto colon = line.find(':');
    if (lists(line.substr(0, colon), controller)) return line.substr(colon + 1);
  }
  return std::nullopt;
}

}  // namespace

std::vector<std::string> cgroup_folders(std::string_view controller, std::string_view process,
                                        const std::string& root) {
  const std::string cgroups =
      read_file(fmt::format("{}/proc/{}/cgroup", root, process)).value_or("");
  const auto cgroup = cgroup_in(cgroups, controller);
  if (!cgroup) return {};
  const std::string mounts = read_file(root + "/proc/self/mountinfo").value_or("");
  const std::string_view filesystem = controller.empty() ? "cgroup2" : "cgroup";
  std::vector<std::string> folders;
  for (const std::string_view line : split(mounts, '\n')) {
    // ID PARENT DEVICE ROOT MOUNT-POINT ... - FILESYSTEM SOURCE OPTIONS
    const auto fields = split(line, ' ');
    if (fields.size() < 10 || fields[fields.size() - 3] != filesystem) continue;
    if (!controller.empty() && !lists(fields.back(), controller)) continue;
    folders.push_back(root + std::string(fields[4]));
    // A container mounts only its own part of the hierarchy.
    if (!cgroup->starts_with(fields[3])) continue;
    for (const std::string_view part : split(cgroup->substr(fields[3].size()), '/')) {
      folders.push_back(fmt::format("{}/{}", folders.back(), part));
    }
  }
  return folders;
}

}  // namespace npukit::topology
