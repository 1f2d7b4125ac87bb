#include "profile/record/launcher.h"

#include <fmt/format.h>
#include <strings.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>

#include "base/errors.h"
#include "base/file.h"
#include "base/text.h"
#include "device/scope_exit.h"
#include "profile/record/exporter.h"
#include "profile/record/result_folder.h"
#include "profile/record/toolkit.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval(50);

// In the order of Metrics.
constexpr std::array kMetricsNames{
    "ArithmeticUtilization", "PipeUtilization", "Memory",  "MemoryL0",
    "ResourceConflictRatio", "MemoryUB",        "L2Cache", "PipelineExecuteUtilization",
    "MemoryAccess"};

// msprof splits its application's command line at spaces, and hides the exit status. So the
// application is a script, which has the exact words and leaves the process id and the status in
// files.
Status write_script(const fs::path& script, const LaunchOptions& options, const fs::path& pid,
                    const fs::path& status) {
  std::ofstream file(script);
  file << "trap : INT TERM HUP\n";
  if (options.store_spans) file << "export NPUKIT_SPANS=ascend\n";
  file << "(echo $BASHPID >" << shell_word(pid) << "; exec --";
  for (const std::string& word : options.command) file << ' ' << shell_word(word);
  file << ")\nstatus=$?\necho $status >" << shell_word(status) << "\nexit $status\n";
  if (!file.flush()) return fail(ErrorCode::System, "cannot write {}", script.native());
  return {};
}

std::vector<std::string> msprof_arguments(const fs::path& output, const fs::path& script,
                                          Metrics metrics) {
  std::vector<std::string> arguments{"--output=" + output.native(),
                                     "--application=bash " + script.native(), "--msproftx=on"};
  if (metrics == Metrics::None) {
    arguments.emplace_back("--ai-core=off");
  } else {
    arguments.emplace_back("--ai-core=on");
    arguments.push_back(
        fmt::format("--aic-metrics={}", kMetricsNames.at(static_cast<std::size_t>(metrics))));
  }
  return arguments;
}

std::optional<int> read_number(const fs::path& file) {
  return parse_integer<int>(trim(read_file(file).value_or("")));
}

// msprof leaves its export to a child, and its process group is also the caller's.
void kill_with_descendants(pid_t pid) {
  const auto children = read_file(fmt::format("/proc/{0}/task/{0}/children", pid)).value_or("");
  kill(pid, SIGKILL);
  for (const std::string_view word : split(children, ' ')) {
    if (const auto child = parse_integer<pid_t>(word)) kill_with_descendants(*child);
  }
}

// Leaves the status to be collected.
bool has_ended(pid_t child) {
  siginfo_t ended{};
  return waitid(P_PID, child, &ended, WEXITED | WNOHANG | WNOWAIT) != 0 || ended.si_pid != 0;
}

Failure interrupted_export() { return fail(ErrorCode::Closed, "the export was interrupted"); }

// Waits for the export that msprof makes once the command has ended, and ends it on a stop signal
// or when the time is up. Those signals must be blocked.
Status await_export(pid_t msprof, std::chrono::milliseconds timeout) {
  const sigset_t signals = stop_signals();
  const auto deadline = Clock::now() + timeout;
  Status outcome;
  for (bool ended = false; outcome && !ended;) {
    ended = has_ended(msprof);
    const timespec pause{.tv_nsec = ended ? 0 : std::chrono::nanoseconds(kPollInterval).count()};
    if (sigtimedwait(&signals, nullptr, &pause) > 0) {
      outcome = interrupted_export();
    } else if (!ended && Clock::now() > deadline) {
      outcome = fail(ErrorCode::Timeout, "msprof did not finish its export in time");
    }
  }
  if (!outcome) kill_with_descendants(msprof);
  return outcome;
}

}  // namespace

Result<Metrics> parse_metrics(const std::string& name) {
  if (strcasecmp(name.c_str(), "none") == 0) return Metrics::None;
  for (std::size_t i = 0; i < kMetricsNames.size(); ++i) {
    if (strcasecmp(name.c_str(), kMetricsNames[i]) == 0) return static_cast<Metrics>(i);
  }
  return fail(ErrorCode::InvalidArgument, "'{}' is not one of {}, none", name,
              fmt::join(kMetricsNames, ", "));
}

std::string metrics_names() { return fmt::format("{} none", fmt::join(kMetricsNames, " ")); }

Result<Launched> launch(const LaunchOptions& options) {
  NPUKIT_ASSIGN(const Tool msprof, find_msprof(Purpose::Launch));
  // Not in TMPDIR, whose name may have spaces.
  std::string scratch = "/tmp/npukit-profile-XXXXXX";
  if (mkdtemp(scratch.data()) == nullptr) return fail_errno(errno, "make a folder in /tmp");
  const device::ScopeExit remove_scratch([&] {
    std::error_code ignored;
    fs::remove_all(scratch, ignored);
  });
  const fs::path script = scratch + "/run.sh";
  const fs::path status_file = scratch + "/status";
  const fs::path pid_file = scratch + "/pid";
  NPUKIT_TRY(write_script(script, options, pid_file, status_file));
  NPUKIT_ASSIGN(ResultFolder folder, ResultFolder::claim(options.path));

  Status awaited;
  const auto watch_export = [&](pid_t pid) {
    if (awaited && read_number(status_file)) awaited = await_export(pid, options.export_timeout);
  };
  const auto ran =
      run_attached(msprof.program(msprof_arguments(folder.path(), script, options.metrics)),
                   watch_export, kPollInterval);
  const bool last = folder.leave();
  NPUKIT_TRY(ran);
  const auto status = read_number(status_file);
  if (!status) {
    // The command must not stay on the NPU unseen. Ctrl-C has reached it already.
    const pid_t command = read_number(pid_file).value_or(0);
    if (command > 0 && *ran != 128 + SIGINT) kill(command, SIGTERM);
    const Error error{
        ErrorCode::Device,
        fmt::format("msprof exited with status {} before the command had ended", *ran)};
    return Failure(folder.has_results() ? with_retry_advice(error, folder.path()) : error);
  }

  // It may have left some of the files. A status that is the command's own says nothing of that.
  const bool msprof_failed = *ran != 0 && *ran != *status;
  // A signal that came just after the command's end was passed on, and not seen here.
  if (awaited && msprof_failed && std::ranges::count(kStopSignals, *ran - 128) != 0) {
    awaited = interrupted_export();
  }
  Launched launched{*status, folder.path()};
  if (!awaited) {
    launched.exported = Failure(with_retry_advice(awaited.error(), folder.path()));
  } else if (!folder.has_results()) {
    launched.exported = fail(ErrorCode::NotFound, "nothing was recorded: the command used no NPU");
  } else if (last && (msprof_failed || !is_exported(folder.path()))) {
    launched.exported = export_until_signal(folder.path(), options.export_timeout);
  }
  return launched;
}

}  // namespace npukit::profile
