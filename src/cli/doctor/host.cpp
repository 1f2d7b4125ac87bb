#include <fcntl.h>
#include <gnu/libc-version.h>
#include <linux/capability.h>
#include <linux/mempolicy.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "topology/memory.h"
#include "topology/numa.h"

namespace npukit::cli::doctor {
namespace {

std::string text_of(const char* path) { return read_file(path).value_or(""); }

std::uint64_t number_in(std::string_view text, std::string_view label = {}) {
  const std::string_view value = field_of(text, label).value_or("");
  return parse_integer<std::uint64_t>(value.substr(0, value.find(' '))).value_or(0);
}

std::uint64_t page_size() { return static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE)); }

utsname system_name() {
  utsname system{};
  uname(&system);
  return system;
}

bool kernel_is_before(const char* version) {
  return strverscmp(system_name().release, version) < 0;
}

Finding check_kernel() {
  const utsname system = system_name();
  Finding finding{"kernel",
                  fmt::format("Linux {} on {}, glibc {}, pages of {}", system.release,
                              system.machine, gnu_get_libc_version(), format_size(page_size())),
                  {{"release", system.release},
                   {"machine", system.machine},
                   {"glibc", gnu_get_libc_version()},
                   {"page_bytes", page_size()}}};
  if (kernel_is_before("4.19")) {
    finding.flag(Verdict::Warning, "npukit is not written for a kernel this old",
                 "Use Linux 4.19 or later.");
  }
  return finding;
}

Finding check_memory() {
  const topology::AvailableMemory available = topology::available_memory();
  const std::uint64_t total = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
  const std::uint64_t usable = std::min(available.bytes, total);
  const std::size_t nodes = topology::memory_nodes().size();
  Finding finding{"memory",
                  fmt::format("{} of {} available, on {}", format_size(usable), format_size(total),
                              counted(nodes, "NUMA node")),
                  {{"available_bytes", usable},
                   {"total_bytes", total},
                   {"limited_by", available.limited_by},
                   {"numa_nodes", nodes}}};
  if (const Status fits = topology::require_memory(256 * kMiB); !fits) {
    finding.flag(Verdict::Warning,
                 fmt::format("{} leaves too little for a default pool", available.limited_by),
                 "Free some memory, or raise the container's limit (docker run --memory).");
  }
  return finding;
}

Finding check_dev_shm() {
  Finding finding{"dev_shm"};
  struct statvfs space{};
  if (statvfs("/dev/shm", &space) == 0) {
    const std::uint64_t free_bytes = space.f_bavail * space.f_frsize;
    const std::uint64_t total_bytes = space.f_blocks * space.f_frsize;
    finding.summary = total_bytes == 0
                          ? "/dev/shm has no size limit"
                          : fmt::format("/dev/shm has {} free of {}", format_size(free_bytes),
                                        format_size(total_bytes));
    finding.details = {{"free_bytes", free_bytes}, {"total_bytes", total_bytes}};
  }
  std::string path = "/dev/shm/npukit-doctor-XXXXXX";
  const FileDescriptor file(mkostemp(path.data(), O_CLOEXEC));
  const Status usable =
      file ? write_all(file.get(), "/dev/shm", "x") : fail_errno(errno, "make a file in /dev/shm");
  if (file) unlink(path.c_str());
  finding.details["writable"] = usable.has_value();
  if (!usable) {
    finding.flag(
        Verdict::Warning, usable.error().message + ", so pools cannot be shared nor holds listed",
        "Mount a writable tmpfs there, or free some space in it: 1 MiB is enough (docker run "
        "--shm-size).");
  }
  return finding;
}

// A pool's memory is System V segments.
Finding check_shared_memory() {
  const std::uint64_t total_pages = sysconf(_SC_PHYS_PAGES);
  const std::uint64_t largest = number_in(text_of("/proc/sys/kernel/shmmax"));
  const std::uint64_t all_pages = number_in(text_of("/proc/sys/kernel/shmall"));
  Finding finding{"system_v_memory", "", {{"shmmax_bytes", largest}, {"shmall_pages", all_pages}}};
  if (const int id = shmget(IPC_PRIVATE, page_size(), IPC_CREAT | 0600); id >= 0) {
    shmctl(id, IPC_RMID, nullptr);
  } else {
    const int error = errno;
    finding.flag(Verdict::Warning, fail_errno(error, "make a segment for a pool").value().message,
                 error == EINVAL ? "Raise kernel.shmmax with sysctl."
                 : error == ENOSPC
                     ? "Remove unused segments (npukit store list, ipcs -m), or raise "
                       "kernel.shmall and kernel.shmmni with sysctl."
                     : "Allow shmget in the sandbox.");
  }
  const std::uint64_t limit_pages = std::min(largest / page_size(), all_pages);
  if (limit_pages != 0 && limit_pages < total_pages) {
    finding.flag(
        Verdict::Warning,
        fmt::format("a pool's segments are limited to {}", format_size(limit_pages * page_size())),
        "Raise kernel.shmmax and kernel.shmall with sysctl.");
  }
  if (finding.summary.empty()) finding.summary = "no limit on pools below the host's memory";
  return finding;
}

// From "always [madvise] never".
std::string chosen_mode(const char* path) {
  const std::string modes = text_of(path);
  const auto open = modes.find('[');
  return open == std::string::npos ? "absent" : modes.substr(open + 1, modes.find(']') - open - 1);
}

Finding check_huge_pages() {
  const std::string meminfo = text_of("/proc/meminfo");
  const std::uint64_t reserved = number_in(meminfo, "HugePages_Total:");
  const std::uint64_t unused = number_in(meminfo, "HugePages_Free:");
  const std::uint64_t size = number_in(meminfo, "Hugepagesize:") * kKiB;
  const std::string transparent = chosen_mode("/sys/kernel/mm/transparent_hugepage/enabled");
  const std::string shared = chosen_mode("/sys/kernel/mm/transparent_hugepage/shmem_enabled");
  Finding finding{
      "huge_pages",
      fmt::format("{} free of {} reserved, {} each; transparent: {}, and for shared memory: {}",
                  unused, reserved, format_size(size), transparent, shared),
      {{"reserved", reserved},
       {"free", unused},
       {"page_bytes", size},
       {"transparent", transparent},
       {"transparent_shared", shared}}};
  // From Linux 6.1 the store can ask for them even under "never".
  const bool refused =
      shared == "absent" || shared == "deny" || (shared == "never" && kernel_is_before("6.1"));
  if (unused == 0 && refused) {
    finding.flag(
        Verdict::Warning, "pools get small pages, which are slower",
        shared == "absent"
            ? "As root, reserve pages with sysctl vm.nr_hugepages."
            : "As root, write advise to /sys/kernel/mm/transparent_hugepage/shmem_enabled, or "
              "reserve pages with sysctl vm.nr_hugepages.");
  }
  return finding;
}

Finding check_locked_memory() {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  const std::string mask(field_of(text_of("/proc/self/status"), "CapEff:").value_or("0"));
  const bool exempt = (std::strtoull(mask.c_str(), nullptr, 16) >> CAP_IPC_LOCK & 1) != 0;
  const bool unlimited = limit.rlim_cur == RLIM_INFINITY;
  Finding finding{"locked_memory",
                  unlimited ? "unlimited"
                            : fmt::format("limited to {}{}", format_size(limit.rlim_cur),
                                          exempt ? ", which CAP_IPC_LOCK lifts" : ""),
                  {{"limit_bytes", unlimited ? Json() : Json(limit.rlim_cur)}, {"exempt", exempt}}};
  if (!unlimited && !exempt && limit.rlim_cur < kGiB) {
    finding.flag(
        Verdict::Warning,
        "a hold of host memory can be swapped out, and registering a pool may fail",
        "Raise memlock in /etc/security/limits.conf, or use docker run --ulimit memlock=-1.");
  }
  return finding;
}

Finding check_binding() {
  // Each probe asks for what is so already, or for nothing.
  const CpuSet cpus = allowed_cpus();
  const bool binds_cpus = bind_this_thread(cpus).has_value();
  const bool binds_memory = syscall(SYS_mbind, 0UL, 0UL, long{MPOL_DEFAULT}, 0UL, 0UL, 0UL) == 0;
  const bool binds_interrupts =
      faccessat(AT_FDCWD, "/proc/irq/default_smp_affinity", W_OK, AT_EACCESS) == 0;
  const auto word = [](bool allowed) { return allowed ? "yes" : "no"; };
  Finding finding{"binding",
                  fmt::format("{} allowed; may bind CPUs: {}, memory: {}, interrupts: {}",
                              counted(cpus.size(), "CPU"), word(binds_cpus), word(binds_memory),
                              word(binds_interrupts)),
                  {{"allowed_cpus", cpus.size()},
                   {"cpus", binds_cpus},
                   {"memory", binds_memory},
                   {"interrupts", binds_interrupts}}};
  if (!binds_cpus) {
    finding.flag(Verdict::Warning, "threads cannot be pinned",
                 "Allow sched_setaffinity in the sandbox.");
  }
  if (!binds_memory && topology::memory_nodes().size() > 1) {
    finding.flag(Verdict::Warning, "memory cannot be placed near a device",
                 "Allow mbind (docker run --cap-add SYS_NICE).");
  }
  if (!binds_interrupts) {
    finding.flag(
        Verdict::Warning, "interrupts stay where they are",
        "To move them, run `npukit bind` as root, on the host or in a privileged container.");
  }
  return finding;
}

}  // namespace

void check_host(const Sink& report) {
  for (const auto check : {check_kernel, check_memory, check_dev_shm, check_shared_memory,
                           check_huge_pages, check_locked_memory, check_binding}) {
    report(check());
  }
}

}  // namespace npukit::cli::doctor
