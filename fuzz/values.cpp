// What flags and NPUKIT_* settings hold: sizes, durations, and lists of CPUs and devices.
#include <algorithm>

#include "base/cpu_set.h"
#include "base/duration.h"
#include "base/size.h"
#include "harness.h"
#include "hold/options.h"
#include "snapshot/selection.h"

namespace npukit::fuzz {
namespace {

void check_size(std::string_view text) {
  const auto size = parse_size(text);
  if (!size) return;
  require(*size <= INT64_MAX && parse_size(std::to_string(*size)) == *size);
  if (*size >= kGiB * kGiB) return;  // It is shown in EiB, which is no unit of ours.
  const std::uint64_t shown = parse_size(format_size(*size)).value();
  require(std::max(shown, *size) - std::min(shown, *size) <= *size / 19);
}

void check_cpus(const Result<CpuSet>& cpus) {
  if (!cpus) return;
  require(cpus->empty() || (*cpus->begin() >= 0 && *cpus->rbegin() < kMaxCpus));
  require(parse_cpu_list(format_cpu_list(*cpus)) == *cpus);
  require(parse_cpu_mask(format_cpu_mask(*cpus)) == *cpus);
}

}  // namespace

void fuzz_values(std::string_view input) {
  check_size(input);
  check_cpus(parse_cpu_list(input));
  check_cpus(parse_cpu_mask(input));
  if (const auto duration = parse_duration(input)) {
    require(duration->count() >= 0 && *duration <= kLongestDuration);
    require(parse_duration(std::to_string(duration->count()) + "ms") == *duration);
  }
  if (const auto amount = HoldAmount::parse(input)) {
    require(amount->bytes > 0 || (amount->percent > 0 && amount->percent <= 100));
  }
  if (const auto devices = hold::parse_devices(input)) require(std::ranges::is_sorted(*devices));
  if (const auto moment = snapshot::Moment::parse(input)) {
    const snapshot::Snapshot file;
    const snapshot::DeviceSnapshot no_events;
    require(moment->position_in({file, no_events}).value_or(0) == 0);
  }
}

}  // namespace npukit::fuzz
