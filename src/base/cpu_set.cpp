#include "base/cpu_set.h"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "base/errors.h"
#include "base/text.h"

namespace npukit {
namespace {

using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

}  // namespace

Result<CpuSet> parse_cpu_list(std::string_view text) {
  CpuSet cpus;
  for (const std::string_view range : split(trim(text), ',')) {
    const auto dash = range.find('-');
    const auto first = parse_integer<int>(trim(range.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : parse_integer<int>(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= kMaxCpus) {
      return fail(ErrorCode::InvalidArgument, "'{}' is not a CPU or a range of CPUs below {}",
                  range, kMaxCpus);
    }
    for (int cpu = *first; cpu <= *last; ++cpu) cpus.insert(cpu);
  }
  return cpus;
}

CpuSet allowed_cpus() {
  CpuMask mask{};
  CpuSet cpus;
  if (sched_getaffinity(getpid(), sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kMaxCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

Status bind_this_thread(const CpuSet& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (sched_setaffinity(0, sizeof mask, mask.data()) != 0) {
    return fail_errno(errno, "bind a thread to its CPUs");
  }
  return {};
}

}  // namespace npukit
