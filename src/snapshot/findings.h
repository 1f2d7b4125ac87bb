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

template <typename Findings, typename... Context>
auto json_list(const Findings& findings, const Context&... context) {
  auto list = decltype(to_json(*findings.begin(), context...))::array();
  for (const auto& finding : findings) list.push_back(to_json(finding, context...));
  return list;
}

// Bytes that are not UTF-8 become U+FFFD.
std::string json_text(const Dict& json);

}  // namespace npukit::snapshot
