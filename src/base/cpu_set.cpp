#include "base/cpu_set.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <iterator>

#include "base/errors.h"
#include "base/text.h"

namespace npukit {
namespace {

using CpuMask = std::array<cpu_set_t, kMaxCpus / CPU_SETSIZE>;

constexpr int kGroupBits = 32;

Failure thread_failure(int error_number, std::string_view action) {
  Failure failure = fail_errno(error_number, action);
  if (error_number == ESRCH) failure.value().code = ErrorCode::NotFound;
  return failure;
}

}  // namespace

Result<CpuSet> parse_cpu_list(std::string_view text) {
  std::vector<std::pair<int, int>> ranges;
  for (const std::string_view range : split(trim(text), ',')) {
    const auto dash = range.find('-');
    const auto first = parse_integer<int>(trim(range.substr(0, dash)));
    const auto last =
        dash == std::string_view::npos ? first : parse_integer<int>(trim(range.substr(dash + 1)));
    if (!first || !last || *first > *last || *last >= kMaxCpus) {
      return fail(ErrorCode::InvalidArgument, "'{}' is not a CPU or a range of CPUs below {}",
                  range, kMaxCpus);
    }
    ranges.emplace_back(*first, *last);
  }
  // In order, so that each CPU is added once however many ranges repeat it.
  std::ranges::sort(ranges);
  CpuSet cpus;
  int next = 0;
  for (const auto& [first, last] : ranges) {
    for (next = std::max(next, first); next <= last; ++next) cpus.insert(cpus.end(), next);
  }
  return cpus;
}

std::string format_cpu_list(const CpuSet& cpus) {
  std::string text;
  for (auto next = cpus.begin(); next != cpus.end();) {
    const int first = *next;
    int last = first;
    for (++next; next != cpus.end() && *next == last + 1; ++next) ++last;
    if (!text.empty()) text += ',';
    text += first == last ? std::to_string(first) : fmt::format("{}-{}", first, last);
  }
  return text;
}

Result<CpuSet> parse_cpu_mask(std::string_view text) {
  const auto groups = split(trim(text), ',');
  CpuSet cpus;
  int base = static_cast<int>(groups.size()) * kGroupBits;
  for (const std::string_view group : groups) {
    std::uint32_t bits = 0;
    const auto [end, error] = std::from_chars(group.begin(), group.end(), bits, 16);
    if (error != std::errc{} || end != group.end() || base > kMaxCpus) {
      return fail(ErrorCode::InvalidArgument, "'{}' is not a CPU mask", trim(text));
    }
    base -= kGroupBits;
    for (int bit = 0; bit < kGroupBits; ++bit) {
      if ((bits >> bit & 1) != 0) cpus.insert(base + bit);
    }
  }
  return cpus;
}

std::string format_cpu_mask(const CpuSet& cpus) {
  std::vector<std::uint32_t> groups(cpus.empty() ? 1 : *cpus.rbegin() / kGroupBits + 1);
  for (const int cpu : cpus) groups[cpu / kGroupBits] |= 1U << cpu % kGroupBits;
  std::string text;
  for (std::size_t i = groups.size(); i-- > 0;) {
    text += fmt::format("{:08x}{}", groups[i], i > 0 ? "," : "");
  }
  return text;
}

CpuSet intersection(const CpuSet& first, const CpuSet& second) {
  CpuSet both;
  std::ranges::set_intersection(first, second, std::inserter(both, both.end()));
  return both;
}

CpuSet difference(const CpuSet& first, const CpuSet& second) {
  CpuSet rest;
  std::ranges::set_difference(first, second, std::inserter(rest, rest.end()));
  return rest;
}

Result<CpuSet> cpus_of_thread(pid_t thread) {
  CpuMask mask{};
  if (sched_getaffinity(thread, sizeof mask, mask.data()) != 0) {
    return thread_failure(errno, "read a thread's CPUs");
  }
  CpuSet cpus;
  const std::size_t count = CPU_COUNT_S(sizeof mask, mask.data());
  for (int cpu = 0; cpus.size() < count; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpus.end(), cpu);
  }
  return cpus;
}

Status bind_thread(pid_t thread, const CpuSet& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  if (sched_setaffinity(thread, sizeof mask, mask.data()) != 0) {
    return thread_failure(errno, "bind a thread to its CPUs");
  }
  return {};
}

CpuSet allowed_cpus() { return cpus_of_thread(getpid()).value_or(CpuSet{}); }

Status bind_this_thread(const CpuSet& cpus) { return bind_thread(0, cpus); }

}  // namespace npukit
