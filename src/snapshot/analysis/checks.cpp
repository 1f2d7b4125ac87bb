#include "snapshot/analysis/checks.h"

#include <fmt/format.h>

#include <utility>

#include "snapshot/bytes.h"
#include "snapshot/findings.h"
#include "snapshot/selection.h"

namespace npukit::snapshot {

std::vector<Problem> find_problems(const History& history, const OwnFrames& own,
                                   const Budgets& budgets) {
  const DeviceSnapshot& device = *history.device;
  std::vector<Problem> problems;
  const auto add = [&](std::string_view check, std::string message) {
    problems.push_back({check, std::move(message)});
  };
  if (budgets.no_leaks) {
    for (const Leak& leak : find_leaks(history))
      add("no-leaks",
          fmt::format("{} grew by {}", own.text(leak.stack), format_bytes(leak.growth_bytes)));
  }
  // The budgets are a device's. The host's trace also has memory that its segments do not list.
  if (device.device == kHost) return problems;
  const auto budget = [&](std::string_view check, std::string_view what, std::int64_t bytes,
                          std::uint64_t most) {
    if (most == 0 || std::cmp_less_equal(bytes, most)) return;
    add(check,
        fmt::format("{} is {}, which is {} over the budget of {}", what, format_bytes(bytes),
                    format_size(static_cast<std::uint64_t>(bytes) - most), format_size(most)));
  };
  budget("max-peak", "the reserved peak", history.peak_reserved.bytes, budgets.max_peak);
  budget("max-peak-allocated", "the allocated peak", history.peak_allocated.bytes,
         budgets.max_peak_allocated);
  budget("max-allocated", "the final allocated size", history.at_end.allocated,
         budgets.max_allocated);
  const double percent = 100 * stranded_share(fragmentation_of(device), device);
  if (percent > budgets.max_fragmentation.value_or(percent)) {
    add("max-fragmentation", fmt::format("fragmentation is {:.1f}%, over the budget of {}%",
                                         percent, *budgets.max_fragmentation));
  }
  if (const auto failed = count_ooms(device); budgets.no_oom && failed != 0)
    add("no-oom", fmt::format("requests that ran out of memory: {}", failed));
  for (const std::string& fault : find_inconsistencies(device)) add("segments", fault);
  for (const Mismatch& mismatch : history.mismatches)
    add("replay", fmt::format("event {}: {}", mismatch.event, mismatch.message));
  return problems;
}

std::vector<std::string> find_unchecked(std::span<const History> histories,
                                        const Budgets& budgets) {
  if (histories.empty()) return {"the snapshot is empty, so nothing was checked"};
  std::vector<std::string> warnings;
  const bool asks_of_the_past = budgets.max_peak != 0 || budgets.max_peak_allocated != 0 ||
                                budgets.no_oom || budgets.no_leaks;
  for (const History& history : histories) {
    const std::string name = name_of_device(history.device->device);
    if (asks_of_the_past && !has_history(history)) {
      warnings.push_back(
          fmt::format("{} has no history, so only its final state was checked", name));
    } else if (budgets.no_leaks && find_steps(history).spans.size() < kStepsToRuleOutLeaks) {
      warnings.push_back(
          fmt::format("{} has fewer than {} steps, which is too few to rule out a leak", name,
                      kStepsToRuleOutLeaks));
    }
  }
  return warnings;
}

}  // namespace npukit::snapshot
