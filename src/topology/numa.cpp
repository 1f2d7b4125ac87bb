#include "topology/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <climits>

#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "topology/files.h"

namespace npukit::topology {
namespace {

struct NodeMask {
  static constexpr int kWordBits = sizeof(unsigned long) * CHAR_BIT;

  explicit NodeMask(int node) : words(node / kWordBits + 1) {
    words.back() = 1UL << (node % kWordBits);
  }
  // The kernel ignores the last bit that it is told of.
  [[nodiscard]] unsigned long bits() const { return words.size() * kWordBits + 1; }

  std::vector<unsigned long> words;
};

}  // namespace

std::vector<int> memory_nodes(const std::string& root) {
  const std::string status = read_text(root + "/proc/self/status").value_or("");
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
  const auto text = read_text(pci_folder(address, root) + "/numa_node");
  const auto node = text ? parse_integer<int>(trim(*text)) : std::nullopt;
  return node && *node >= 0 ? node : std::nullopt;
}

int current_node() {
  unsigned node = 0;
  // glibc has a wrapper only from 2.29.
  return syscall(SYS_getcpu, nullptr, &node, nullptr) == 0 ? static_cast<int>(node) : 0;
}

void prefer_node(std::span<std::byte> pages, int node) {
  const NodeMask mask(node);
  if (syscall(SYS_mbind, pages.data(), pages.size(), long{MPOL_PREFERRED}, mask.words.data(),
              mask.bits(), 0UL) != 0) {
    log(LogLevel::Debug, "{}", fail_errno(errno, "prefer a NUMA node").value().message);
  }
}

Status prefer_node_from_now(int node) {
  const NodeMask mask(node);
  if (syscall(SYS_set_mempolicy, long{MPOL_PREFERRED}, mask.words.data(), mask.bits()) != 0) {
    return fail_errno(errno, "prefer a NUMA node");
  }
  return {};
}

}  // namespace npukit::topology
