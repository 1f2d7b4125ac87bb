// A folder of profiler output: its names, CSV tables, databases and timelines, and the analyses of
// them.
#include "profile/analysis/profile.h"

#include <cmath>

#include "harness.h"
#include "profile/analysis/gate.h"
#include "profile/analysis/selection.h"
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

void check_analyses(const profile::Profile& loaded) {
  const profile::Summary summary = summarise(loaded);
  require(summary.compute.time >= 0 && summary.communication.time >= 0);
  for (const profile::Finding& finding : summary.findings) require(std::isfinite(finding.time));
  for (const profile::StepLine& step : summary.steps) {
    require(step.compute >= 0 && step.exposed_communication >= 0 && step.idle >= 0);
  }
  if (const auto diff = compare(loaded, loaded)) require(judge(*diff, 1).regressions.empty());
}

// What we write must be whole, valid JSON.
void check_joined_trace(const std::string& folder) {
  const std::string path = folder + "/joined";
  if (!profile::write_trace({&folder, 1}, path)) return;
  profile::Notes notes;
  const Status read = profile::read_events({path}, notes, [](const profile::Event&) {});
  // It can be past the reader's limits: it is nested one deeper, and its times have moved.
  require(read ? notes.complete : read.error().message.find("valid JSON") == std::string::npos);
}

}  // namespace

void fuzz_profile(std::string_view input) {
  check_number(input);
  const std::string& folder = unpack_files(input);
  if (auto loaded = profile::load_profile(folder, profile::Detail::Counters)) {
    check_analyses(*loaded);
    profile::Profile copy = *loaded;
    if (select(copy, {.steps = {{1, 3}}})) check_analyses(copy);
    if (select(*loaded, {.from = 1000, .to = 900'000})) check_analyses(*loaded);
  }
  check_joined_trace(folder);
}

}  // namespace npukit::fuzz
