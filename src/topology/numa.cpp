#include "topology/numa.h"

#include <numaif.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <climits>

#include "base/errors.h"
#include "base/file.h"
#include "base/log.h"
#include "base/text.h"

namespace npukit::topology {
namespace {

CpuSet read_list(const std::string& path) {
  return parse_cpu_list(read_file(path).value_or("")).value_or(CpuSet{});
}

}  // namespace

std::vector<int> memory_nodes(const std::string& root) {
  const std::string status = read_file(root + "/proc/self/status").value_or("");
  const CpuSet allowed =
      parse_cpu_list(field_of(status, "Mems_allowed_list:").value_or("")).value_or(CpuSet{});
  std::vector<int> nodes;
  for (const int node : read_list(root + "/sys/devices/system/node/has_memory")) {
    if (allowed.empty() || allowed.contains(node)) nodes.push_back(node);
  }
  if (nodes.empty()) nodes.push_back(0);
  return nodes;
}

CpuSet cpus_of_node(int node, const std::string& root) {
  return read_list(fmt::format("{}/sys/devices/system/node/node{}/cpulist", root, node));
}

std::optional<int> node_of_pci_device(std::string_view address, const std::string& root) {
  std::string name(address);
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto text = read_file(fmt::format("{}/sys/bus/pci/devices/{}/numa_node", root, name));
  const auto node = text ? parse_integer<int>(trim(*text)) : std::nullopt;
  return node && *node >= 0 ? node : std::nullopt;
}

int current_node() {
  unsigned node = 0;
  // glibc has a wrapper only from 2.29.
  return syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 ? static_cast<int>(node) : 0;
}

void prefer_node(std::span<std::byte> pages, int node) {
  constexpr int kWordBits = sizeof(unsigned long) * CHAR_BIT;
  std::vector<unsigned long> mask(node / kWordBits + 1);
  mask.back() = 1UL << (node % kWordBits);
  if (mbind(pages.data(), pages.size(), MPOL_PREFERRED, mask.data(), mask.size() * kWordBits + 1,
            0) != 0) {
    log(LogLevel::Debug, "{}", fail_errno(errno, "prefer a NUMA node").value().message);
  }
}

}  // namespace npukit::topology
