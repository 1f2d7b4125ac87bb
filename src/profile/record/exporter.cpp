#include "profile/record/exporter.h"

#include <algorithm>

#include "base/duration.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/text.h"
#include "device/library.h"
#include "npukit/profile.h"
#include "profile/record/toolkit.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// The folders where CANN puts raw data.
std::vector<fs::path> sides_of(const fs::path& profile) {
  std::vector<fs::path> sides = device::numbered_entries(profile, "device_");
  std::error_code ignored;
  if (fs::is_directory(profile / "host", ignored)) sides.push_back(profile / "host");
  return sides;
}

std::vector<fs::path> raw_profiles(const fs::path& folder) {
  std::vector<fs::path> profiles = device::numbered_entries(folder, "PROF_");
  if (profiles.empty() && !sides_of(folder).empty()) profiles.push_back(folder);
  return profiles;
}

bool has_export(const fs::path& profile) {
  const auto is_filled = [](const fs::path& folder) {
    std::error_code error;
    return !fs::is_empty(folder, error) && !error;
  };
  return is_filled(profile / "mindstudio_profiler_output") ||
         std::ranges::any_of(sides_of(profile), [&](const fs::path& side) {
           return is_filled(side / "summary") || is_filled(side / "timeline");
         });
}

std::string last_words(const Captured& run) {
  constexpr std::size_t kMaxQuotedBytes = 400;
  const std::string_view text = trim(trim(run.errors).empty() ? run.output : run.errors);
  const std::string_view line = text.substr(text.rfind('\n') + 1);
  return line.empty() ? "" : fmt::format(" ({})", line.substr(0, kMaxQuotedBytes));
}

Status export_one(const Tool& msprof, const fs::path& profile, Clock::time_point deadline,
                  const Interrupted& interrupted) {
  using Runs = std::vector<std::vector<std::string>>;
  const Runs runs = msprof.is_script() ? Runs{{"export", "summary", "-dir", profile},
                                              {"export", "timeline", "-dir", profile}}
                                       : Runs(1, {"--export=on", "--output=" + profile.native()});
  Status all;
  std::string words;
  for (const auto& arguments : runs) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
    NPUKIT_ASSIGN(const Captured run, run_captured(msprof.program(arguments), left, interrupted));
    words = last_words(run);
    if (run.status != 0 && all) {
      all = fail(ErrorCode::Device, "{} exited with status {}{}", msprof.file.filename().native(),
                 run.status, words);
    }
  }
  // msprof can fail and still exit with 0.
  if (all && !has_export(profile)) {
    return fail(ErrorCode::Device, "msprof exported nothing from {}{}", profile.native(), words);
  }
  return all;
}

Status export_all(const std::vector<fs::path>& profiles, std::chrono::milliseconds timeout,
                  const Interrupted& interrupted) {
  NPUKIT_ASSIGN(const Tool msprof, find_msprof(Purpose::Export));
  const auto deadline = Clock::now() + std::min(timeout, kLongestDuration);
  Status all;
  for (const fs::path& profile : profiles) {
    const Status exported = export_one(msprof, profile, deadline, interrupted);
    if (!exported && exported.error().code == ErrorCode::Closed) {
      return fail(ErrorCode::Closed, "the export was interrupted");
    }
    if (!exported && exported.error().code == ErrorCode::Timeout) {
      return fail(ErrorCode::Timeout, "the export did not finish within {:g} s",
                  std::chrono::duration<double>(timeout).count());
    }
    if (all) all = exported;
  }
  return all;
}

}  // namespace

bool is_exported(const fs::path& folder) {
  const std::vector<fs::path> profiles = raw_profiles(folder);
  return !profiles.empty() && std::ranges::all_of(profiles, has_export);
}

Error with_retry_advice(Error error, const fs::path& folder) {
  error.message +=
      fmt::format("; the raw data is kept: retry with `npukit profile export {}{}`",
                  shell_word(folder), error.code == ErrorCode::Timeout ? " --timeout 2h" : "");
  return error;
}

Status export_profile(const fs::path& folder, std::chrono::milliseconds timeout,
                      const Interrupted& interrupted) {
  std::error_code error;
  const fs::path resolved = fs::canonical(folder, error);
  if (error) return fail_errno(error.value(), "export " + folder.native());
  const std::vector<fs::path> profiles = raw_profiles(resolved);
  if (profiles.empty()) {
    return fail(ErrorCode::NotFound, "{} holds no raw profile (a PROF_ folder)", folder.native());
  }
  return export_all(profiles, timeout, interrupted).map_error([&](const Error& failure) {
    return with_retry_advice(failure, resolved);
  });
}

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : kStopSignals) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

Status export_until_signal(const fs::path& folder, std::chrono::milliseconds timeout) {
  const sigset_t watched = stop_signals();
  sigset_t previous;
  pthread_sigmask(SIG_BLOCK, &watched, &previous);
  Status exported = export_profile(folder, timeout, [&] {
    sigset_t pending;
    sigpending(&pending);
    return std::ranges::any_of(kStopSignals, [&](int n) { return sigismember(&pending, n) == 1; });
  });
  if (!exported && exported.error().code == ErrorCode::Closed) {
    write_log(LogLevel::Warning, exported.error().message);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  return exported;
}

}  // namespace npukit::profile
