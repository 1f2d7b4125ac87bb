#include "profile/record/launcher.h"

#include <fmt/format.h>
#include <strings.h>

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

// In the order of Metrics.
constexpr std::array kMetricsNames{
    "ArithmeticUtilization", "PipeUtilization", "Memory",  "MemoryL0",
    "ResourceConflictRatio", "MemoryUB",        "L2Cache", "PipelineExecuteUtilization",
    "MemoryAccess"};

// msprof splits its application's command line at spaces, and hides the exit status. So the
// application is a script, which has the exact words and leaves the status in a file.
Status write_script(const fs::path& script, const LaunchOptions& options, const fs::path& status) {
  std::ofstream file(script);
  file << "trap : INT TERM HUP\n";
  if (options.store_spans) file << "export NPUKIT_SPANS=ascend\n";
  file << "(exec --";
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

std::optional<int> read_status(const fs::path& file) {
  return parse_integer<int>(trim(read_file(file).value_or("")));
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
  NPUKIT_TRY(write_script(script, options, status_file));
  NPUKIT_ASSIGN(ResultFolder folder, ResultFolder::claim(options.path));

  // msprof exports by itself once the command has ended.
  auto deadline = Clock::time_point::max();
  bool timed_out = false;
  const auto watch_export = [&](pid_t pid) {
    if (read_status(status_file)) {
      deadline = std::min(deadline, Clock::now() + options.export_timeout);
    }
    if (Clock::now() > deadline) timed_out = kill(pid, SIGKILL) == 0;
  };
  const auto ran =
      run_attached(msprof.program(msprof_arguments(folder.path(), script, options.metrics)),
                   watch_export, std::chrono::milliseconds(200));
  const bool last = folder.leave();
  NPUKIT_TRY(ran);
  const auto status = read_status(status_file);
  if (!status) {
    return fail(ErrorCode::Device, "msprof exited with status {} before the command had run", *ran);
  }

  Launched launched{*status, folder.path()};
  std::error_code ignored;
  if (timed_out) {
    launched.exported = Failure(with_retry_advice(
        {ErrorCode::Timeout, "msprof did not finish its export in time"}, folder.path()));
  } else if (!fs::exists(folder.path(), ignored)) {
    launched.exported = fail(ErrorCode::NotFound, "nothing was recorded: the command used no NPU");
  } else if (last && !is_exported(folder.path())) {
    launched.exported = export_profile(folder.path(), options.export_timeout);
  }
  return launched;
}

}  // namespace npukit::profile
