#include "topology/interrupts.h"

#include <fcntl.h>

#include <cerrno>

#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"
#include "topology/files.h"

namespace npukit::topology {
namespace {

// A line has a count for each CPU, and its handlers' names at the end.
constexpr std::size_t kNameBytes = 256;

}  // namespace

void find_interrupts(const std::string& root, Host& host) {
  const auto table = read_text(root + "/proc/interrupts");
  if (!table) {
    host.warnings.push_back(table.error().message + "; no interrupts will be moved");
    return;
  }
  if (trim(*table).empty()) {
    host.warnings.push_back(root + "/proc/interrupts is empty; no interrupts will be moved");
  }
  std::set<int> sq_irqs;
  std::set<int> cq_irqs;
  for (std::string_view line : split(*table, '\n')) {
    const auto irq = irq_of_line(line);
    if (!irq) continue;
    line = trim(line);
    line.remove_prefix(line.size() - std::min(line.size(), kNameBytes));
    if (line.find("sq_send_trigger_irq") != std::string_view::npos) sq_irqs.insert(*irq);
    if (line.find("cq_update_irq") != std::string_view::npos) cq_irqs.insert(*irq);
  }
  for (Device& device : host.devices) {
    for (const int irq : irqs_of_pci_device(device.pci_address, root)) {
      if (!device.sq_irq) {
        if (sq_irqs.contains(irq)) device.sq_irq = irq;
      } else if (!device.cq_irq && cq_irqs.contains(irq)) {
        device.cq_irq = irq;
      }
    }
  }
}

std::optional<int> irq_of_line(std::string_view line) {
  return parse_integer<int>(trim(line.substr(0, line.find(':'))));
}

std::vector<int> irqs_of_pci_device(std::string_view address, const std::string& root) {
  return numbers_in(pci_folder(address, root) + "/msi_irqs");
}

std::string irq_mask_file(int irq, const std::string& root) {
  return fmt::format("{}/proc/irq/{}/smp_affinity", root, irq);
}

Result<CpuSet> cpus_of_irq(int irq, const std::string& root) {
  return read_text(irq_mask_file(irq, root)).and_then(parse_cpu_mask);
}

Status may_bind_irq(int irq, const std::string& root) {
  const std::string path = irq_mask_file(irq, root);
  const FileDescriptor file(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (const int error = errno; !file) return fail_errno(error, "write to " + path);
  return {};
}

Status bind_irq(int irq, const CpuSet& cpus, const std::string& root) {
  return write_text(irq_mask_file(irq, root), format_cpu_mask(cpus) + '\n');
}

}  // namespace npukit::topology
