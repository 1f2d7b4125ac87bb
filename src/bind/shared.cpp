#include "bind/shared.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"
#include "bind/threads.h"
#include "topology/interrupts.h"

namespace npukit::bind {
namespace {

constexpr const char* kPollerName = "uvb_poll_window_thread";

// `undo` may be run from another folder.
std::string absolute(const std::string& path) {
  const std::unique_ptr<char, decltype(&std::free)> full(realpath(path.c_str(), nullptr),
                                                         std::free);
  return full ? full.get() : path;
}

std::set<int> banned_irqs(pid_t irqbalance) {
  const std::string command = read_file(fmt::format("/proc/{}/cmdline", irqbalance)).value_or("");
  const auto words = split(command, '\0');
  std::set<int> banned;
  for (std::size_t i = 0; i < words.size(); ++i) {
    for (const std::string_view flag : {"--banirq=", "--banirq", "-i"}) {
      if (!words[i].starts_with(flag)) continue;
      const auto value =
          words[i] == flag && i + 1 < words.size() ? words[i + 1] : words[i].substr(flag.size());
      if (const auto irq = parse_integer<int>(value)) banned.insert(*irq);
    }
  }
  return banned;
}

}  // namespace

bool Shared::same_as(const Shared& other) const {
  return id == other.id && owner == other.owner && root == other.root;
}

std::string Shared::title() const {
  if (is_thread()) return fmt::format("{} {}", kPollerName, id);
  return fmt::format("{} interrupt {}", role == "sq" ? "SQ" : "CQ", id);
}

Change Shared::change(const Cpus& from, const Cpus& to) const {
  return {role, id, is_thread() ? kPollerName : owner, from, to};
}

std::optional<Cpus> Shared::current() const {
  if (is_thread()) {
    const auto thread = find_thread(id);
    if (!thread || std::to_string(thread->started) != owner) return std::nullopt;
    return thread->cpus;
  }
  const auto cpus = topology::cpus_of_irq(id, root);
  if (!cpus || std::ranges::count(topology::irqs_of_pci_device(owner, root), id) == 0) {
    return std::nullopt;
  }
  return *cpus;
}

Status Shared::move_to(const Cpus& cpus) const {
  return is_thread() ? bind_thread(id, cpus) : topology::bind_irq(id, cpus, root);
}

std::vector<Shared> movable_shared(const Plan& plan, const std::string& root,
                                   std::vector<Skipped>& skipped) {
  const DevicePlan& device = plan.devices.front();
  std::vector<Shared> movable;
  const auto add_irq = [&](const char* role, std::optional<int> irq, std::optional<int> cpu) {
    if (!irq || !cpu) return;
    Shared shared{role, *irq, device.pci_address, {}, {*cpu}, absolute(root)};
    const auto before = topology::may_bind_irq(*irq, root).and_then([&] {
      return topology::cpus_of_irq(*irq, root);
    });
    if (!before) {
      skipped.push_back({shared.title(), before.error().message +
                                             "; moving it takes root and a writable /proc/irq"});
      return;
    }
    shared.before = *before;
    movable.push_back(std::move(shared));
  };
  add_irq("sq", device.sq_irq, device.sq_cpu);
  add_irq("cq", device.cq_irq, device.cq_cpu);
  if (device.sq_cpu && !device.cq_irq) {
    skipped.push_back(
        {device.sq_irq ? "CQ interrupt" : "SQ and CQ interrupts",
         fmt::format("/proc/interrupts has no {} of PCI device {}",
                     device.sq_irq ? "cq_update_irq" : "sq_send_trigger_irq", device.pci_address)});
  }
  if (plan.uvb_cpus.empty()) return movable;
  const auto pollers = threads_named(kPollerName);
  for (const Thread& thread : pollers) {
    movable.push_back(
        {"uvb", thread.id, std::to_string(thread.started), thread.cpus, plan.uvb_cpus});
  }
  if (pollers.empty()) {
    skipped.push_back({kPollerName, "none is visible; a container needs --pid=host"});
  }
  return movable;
}

std::optional<std::string> irqbalance_threat(const DevicePlan& plan) {
  if (!plan.sq_irq) return std::nullopt;
  for (const pid_t pid : processes_named("irqbalance")) {
    const std::set<int> banned = banned_irqs(pid);
    std::string flags;
    for (const auto irq : {plan.sq_irq, plan.cq_irq}) {
      if (irq && !banned.contains(*irq)) flags += fmt::format(" --banirq={}", *irq);
    }
    if (flags.empty()) continue;
    return fmt::format(
        "irqbalance (pid {}) is running and may move the interrupts; start it with{}", pid, flags);
  }
  return std::nullopt;
}

}  // namespace npukit::bind
