#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/duration.h"
#include "base/environment.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/process.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/exit_signals.h"
#include "cli/hold/commands.h"
#include "cli/hold/display.h"
#include "cli/messages.h"
#include "cli/streams.h"
#include "device/ascend/installation.h"
#include "device/context_table.h"
#include "device/runtime.h"
#include "hold/options.h"
#include "hold/visible_devices.h"

namespace npukit::cli::hold_commands {
namespace {

using namespace std::literals;
using Clock = std::chrono::steady_clock;
using Duration = std::optional<std::chrono::milliseconds>;

constexpr std::chrono::milliseconds kPollInterval = 50ms;

struct TakeArguments {
  HoldOptions options{.strict = false, .finalise_runtime = true};
  std::optional<HoldAmount> size;
  std::optional<std::uint64_t> leave;
  std::uint64_t count = 0;
  Duration duration;
  bool keep = false;
  std::vector<std::string> command;
};

HoldOptions options_of(const TakeArguments& arguments) {
  HoldOptions options = arguments.options;
  options.amount = arguments.size ? *arguments.size : HoldAmount::all_but(*arguments.leave);
  options.count = static_cast<int>(arguments.count);
  if (!arguments.command.empty()) options.wait = options.strict = true;
  if (options.timeout) options.wait = true;
  if (options.wait && !options.timeout) options.timeout = arguments.duration;
  return options;
}

Status check_arguments(const TakeArguments& arguments) {
  if (arguments.keep && arguments.command.empty()) {
    return fail(ErrorCode::InvalidArgument, "--keep needs a command, after --");
  }
  return hold::check(options_of(arguments));
}

// Asked first, since the wait for memory can take hours.
bool exists_as_program(const std::string& name) {
  std::error_code ignored;
  if (name.find('/') != std::string::npos) return std::filesystem::exists(name, ignored);
  const std::string path = environment("PATH").value_or("/bin:/usr/bin");
  const bool has_empty_item = (':' + path + ':').find("::") != std::string::npos;
  std::vector<std::string_view> folders = split(path, ':');
  if (has_empty_item) folders.emplace_back(".");
  return std::ranges::any_of(folders, [&](const std::filesystem::path& folder) {
    return std::filesystem::is_regular_file(folder / name, ignored);
  });
}

// Sizes meant for a card must not land on the host because the device nodes are missing.
Status require_accelerator() {
  if (environment("NPUKIT_RUNTIME") || device::detect_runtime() != "host") return {};
  if (const auto cann = device::ascend::find_installed(); !cann) {
    print_error(cann.error().message);
  }
  return fail(ErrorCode::Device,
              "there is no accelerator here (no /dev/davinciN or /dev/nvidiaN): "
              "pass --runtime host to hold the host's memory");
}

// Where the table or the JSON goes. CANN can log to stdout, and a command does write there, so with
// --json stdout is kept for the report, and all else goes to stderr.
FileDescriptor report_stream(bool json, bool has_command) {
  if (json) return divert_stdout();
  return FileDescriptor(
      fcntl(has_command ? STDERR_FILENO : STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
}

void fill(Hold& hold, int count, ExitSignals& signals) {
  FillProgress progress(count);
  while (!hold.wait_until_settled(kPollInterval) && !signals.wait()) progress.show(hold.devices());
  if (signals.wait()) (void)hold.release();
  progress.show(hold.devices());
}

void say_what_ends(const Hold& hold, bool has_duration) {
  const auto holds = list_holds().value_or(std::vector<HoldListing>{});
  std::vector<std::string> ends{"a signal"};
  if (has_duration) ends.insert(ends.begin(), "the time is up");
  if (std::ranges::count(holds, hold.id(), &HoldListing::id) != 0) {
    ends.push_back(fmt::format("`npukit hold release {}`", hold.id()));
  }
  say(fmt::format("Holding until {}.\n", fmt::join(ends, " or ")));
}

void keep_holding(const Hold& hold, Duration duration, ExitSignals& signals) {
  const auto deadline = duration ? Clock::now() + *duration : Clock::time_point::max();
  while (Clock::now() < deadline && !hold.is_released() && !signals.wait(kPollInterval)) {
  }
}

Result<ExitStatus> run_command(Hold& hold, const TakeArguments& arguments, ExitSignals& signals) {
  std::vector<int> devices;
  for (const DeviceHold& one : hold.devices()) devices.push_back(one.device);
  const Program program{arguments.command, hold::environment_showing(hold.runtime(), devices)};
  const bool called_off = hold.is_released();
  if (!arguments.keep) NPUKIT_TRY(hold.release());
  if (called_off || signals.wait()) {
    return fail(ErrorCode::Closed, "stopped before {} was started", arguments.command.front());
  }

  const auto started = Clock::now();
  const auto release_in_time = [&](pid_t) {
    if (arguments.duration && Clock::now() - started >= *arguments.duration) (void)hold.release();
  };
  const Result<int> status = run_attached(program, release_in_time, kPollInterval);
  if (const Status released = hold.release(); !released) print_error(released.error().message);
  return status ? static_cast<ExitStatus>(*status) : report_not_started(status.error());
}

Result<ExitStatus> run_take(const TakeArguments& arguments, bool json) {
  const HoldOptions options = options_of(arguments);
  const bool has_command = !arguments.command.empty();
  if (has_command && !exists_as_program(arguments.command.front())) {
    return report_not_started(
        {ErrorCode::NotFound, fmt::format("there is no program '{}'", arguments.command.front())});
  }
  if (options.runtime.empty()) NPUKIT_TRY(require_accelerator());

  ExitSignals signals;
  const FileDescriptor report = report_stream(json, has_command);
  const auto started = Clock::now();
  NPUKIT_ASSIGN(Hold hold, Hold::start(options));
  fill(hold, options.count, signals);
  const bool complete = hold.status().has_value();
  const std::vector<DeviceHold> devices = hold.devices();
  // If --for limited the wait, an incomplete hold has only what the wait left of it.
  Duration duration = arguments.duration;
  bool gives_up = !complete && std::ranges::none_of(devices, &DeviceHold::held_bytes);
  if (!complete && duration && options.wait && !arguments.options.timeout) {
    *duration -= std::chrono::ceil<std::chrono::milliseconds>(Clock::now() - started);
    gives_up = gives_up || *duration <= 0ms;
  }
  const Status reported = write_all(report.get(), "standard output",
                                    json ? json_of(hold) : table_of(devices, report.get()));
  if (has_command && complete) return run_command(hold, arguments, signals);

  if (!gives_up && !hold.is_released()) {
    if (!json) say_what_ends(hold, arguments.duration.has_value());
    keep_holding(hold, duration, signals);
  }
  NPUKIT_TRY(hold.release());
  NPUKIT_TRY(reported);
  if (complete) return ExitStatus::Done;
  const char* const consequence = has_command ? ", so the command was not started" : "";
  if (options.count > 0) {
    const std::string all = hold.status().error().message;
    // The devices' own problems, which follow the cause, have been shown already.
    return fail(ErrorCode::OutOfMemory, "{}{}", all.substr(0, all.find(';')), consequence);
  }
  const auto lacking =
      std::ranges::count_if(devices, [](const auto& one) { return !one.problem.empty(); });
  return fail(ErrorCode::OutOfMemory, "{} of {} did not get the memory asked for{}", lacking,
              counted(devices.size(), "device"), consequence);
}

}  // namespace

Command add_take(Command program) {
  const auto arguments = std::make_shared<TakeArguments>();
  HoldOptions& options = arguments->options;
  Command take = program.command("hold", "Reserve device memory",
                                 "npukit hold --devices 0-3 --size 90% --for 2h\n"
                                 "npukit hold --count 2 --size 60G -- python job.py\n"
                                 "npukit hold --leave 16G --keep -- python model.py");
  take.devices(into(options.devices, hold::parse_devices),
               "Such as 0,2-3 (default: all that are visible)")
      .count("--count", arguments->count,
             "Take any N of them that have the memory, and none until all N do",
             device::kMaxDevices)
      .parsed("--size SIZE", into(arguments->size, HoldAmount::parse),
              "How much to hold on each: 28G, or 90% of its total")
      .parsed("--leave SIZE", into(arguments->leave, parse_size), "Hold all that is free but this")
      .size("--chunk", options.chunk_bytes, "The size of one allocation (default: 512M)")
      .parsed("--for TIME", into(arguments->duration, parse_duration),
              "Release after this long, such as 30s or 2h (default: on a signal)")
      .flag("--wait", options.wait, "Take memory as it comes free")
      .parsed("--timeout TIME", into(options.timeout, parse_duration),
              "Wait, but only this long (default: as long as --for)")
      .flag("--strict", options.strict, "Release everything as soon as one device falls short")
      .flag("--keep", arguments->keep, "Go on holding while the command runs")
      .text("--label TEXT", options.label, "A note that `hold list` shows to everyone")
      .parsed("--runtime NAME", into(options.runtime, hold::parse_runtime),
              "ascend, cuda or host (default: $NPUKIT_RUNTIME, else this machine's accelerator)")
      .offers("ascend cuda host")
      .program(arguments->command, "Wait for the memory, release it, and run this on those devices",
               Need::Optional)
      .either("--size", "--leave")
      .rule([arguments] { return check_arguments(*arguments); })
      .runs(with(arguments, run_take));
  return take;
}

}  // namespace npukit::cli::hold_commands
