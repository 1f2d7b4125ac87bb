// A folder of profiler output: its names, CSV tables and timelines, and the analyses of them.
#include "profile/analysis/profile.h"

#include <cmath>

#include "harness.h"
#include "profile/analysis/diff.h"
#include "profile/analysis/summary.h"
#include "profile/read/timeline.h"
#include "profile/trace/trace.h"

namespace npukit::fuzz {
namespace {

void check_number(std::string_view text) {
  using namespace profile;
  for (const char mark : {'.', ','}) {
    const auto exact = parse_scaled(text, kMicrosecondDigits, mark);
    const std::int64_t quick = parse_plain(text, kMicrosecondDigits, mark);
    require(quick == kNoNumber || quick == exact);
    require(!exact || parse_scaled(as_microseconds(*exact), kMicrosecondDigits) == exact);
  }
}

// What we write must be whole, valid JSON.
void check_joined_trace(const std::string& folder) {
  const std::string path = folder + "/joined";
  if (!profile::write_trace({&folder, 1}, path)) return;
  profile::Notes notes;
  const Status read = profile::read_events(path, notes, [](const profile::Event&) {});
  // It can be past the reader's limits: it is nested one deeper, and its times have moved.
  require(read ? notes.complete : read.error().message.find("valid JSON") == std::string::npos);
}

}  // namespace

void fuzz_profile(std::string_view input) {
  check_number(input);
  const std::string& folder = unpack_files(input);
  if (const auto loaded = profile::load_profile(folder, profile::Shapes::Read)) {
    const profile::Summary summary = summarise(*loaded);
    require(summary.compute.time >= 0 && summary.communication.time >= 0);
    for (const profile::Finding& finding : summary.findings) require(std::isfinite(finding.time));
    if (const auto diff = compare(*loaded, *loaded)) require(diff->regressions(1).empty());
  }
  check_joined_trace(folder);
}

}  // namespace npukit::fuzz
