// What the simulated profiler libraries share. The environment controls them, at each call:
//
//   NPUKIT_SIM_VERSION     "7.0" and "8.1" refuse the newer metrics; "7.0" exports the old layout
//   NPUKIT_SIM_PROF_FAIL   calls that fail, as "aclprofStop,aclprofFinalize"
//   NPUKIT_SIM_PROF_LOG    a file that gets a line for each call and each misuse
//   NPUKIT_SIM_MSPROF      makes msprof "fail", "hang", be "stubborn", or do "nothing"
//
// The raw data is host/journal in the PROF_ folder: a line of tab-separated fields per event.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#pragma GCC visibility push(default)
namespace npukit::sim::prof {

inline constexpr int kInvalidParameter = 100000;
inline constexpr int kProfilingFailure = 500005;

std::string setting(const char* name);
std::uint64_t wall_time_ns();

// Logs the call, and says whether the test wants it to fail.
bool must_fail(std::string_view call, std::string_view arguments = {});
// Logs misuse, and gives kInvalidParameter.
int violation(std::string_view what);

// An empty name stops recording. Under the msprof launcher, that has named the folder.
void record_to(const std::string& folder);
bool recording();
void record(std::string_view line);

}  // namespace npukit::sim::prof
#pragma GCC visibility pop

#define NPUKIT_SIM_CALL extern "C" [[gnu::visibility("default")]]
