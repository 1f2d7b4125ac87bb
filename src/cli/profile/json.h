// The analyses as JSON, which --json prints and the report's page draws.
#pragma once

#include "cli/output.h"
#include "profile/analysis/gate.h"
#include "profile/analysis/summary.h"

namespace npukit::cli::profiling {

// A `limit` of 0 leaves the lists whole.
Json summary_json(const profile::Profile& profile, const profile::Summary& summary,
                  std::uint64_t limit);
Json efficiency_json(const profile::Efficiency& efficiency, std::uint64_t limit);
Json diff_json(const profile::Diff& diff, const profile::Verdict& verdict);

}  // namespace npukit::cli::profiling
