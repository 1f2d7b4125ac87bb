// The analyses as JSON. The command, the report and Python all publish these same fields.
#pragma once

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {

double stranded_share(const Fragmentation& free, const DeviceSnapshot& device);
std::int64_t count_ooms(const DeviceSnapshot& device);

Dict summary_json(const History& history);
Dict to_json(const Holder& holder, Grouping grouping, const OwnFrames& own);
Dict to_json(const OutOfMemory& oom, const OwnFrames& own);
Dict to_json(const Leak& leak, const OwnFrames& own);
// The steps and the annotations.
Dict steps_json(const History& history);
// Whether anything leaks, with the `limit` largest of the leaks that grew by `min_growth` or more.
Dict leaks_json(const History& history, const OwnFrames& own, std::uint64_t min_growth,
                std::uint64_t limit);

template <typename Findings, typename... Context>
auto json_list(const Findings& findings, const Context&... context) {
  auto list = decltype(to_json(*findings.begin(), context...))::array();
  for (const auto& finding : findings) list.push_back(to_json(finding, context...));
  return list;
}

// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Dict& json);

}  // namespace npukit::snapshot
