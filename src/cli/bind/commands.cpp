#include "cli/bind/commands.h"

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/text.h"
#include "cli/parts.h"

namespace npukit::cli {
namespace {

auto number_into(std::optional<int>& value, int least, const char* what) {
  return [&value, least, what](const std::string& text) -> Status {
    value = parse_integer<int>(text);
    if (value && *value >= least) return {};
    return fail(ErrorCode::InvalidArgument, "'{}' is not a {}; give one whole number from {} up",
                text, what, least);
  };
}

}  // namespace

void add_host_options(Command& command, bind::Options& options) {
  const auto read_host = [&options](const std::string& text) -> Status {
    options.host = text;  // An unset shell variable must not mean the live host.
    if (text.empty()) return fail(ErrorCode::InvalidArgument, "the folder has no name");
    return {};
  };
  const auto read_cpus = [&options](const std::string& text) -> Status {
    NPUKIT_ASSIGN(options.cpus, parse_cpu_list(text));
    if (options.cpus.empty()) return fail(ErrorCode::InvalidArgument, "the list is empty");
    return {};
  };
  command.parsed("--host DIR", read_host, "Read a capture in place of this host")
      .parsed("--cpus LIST", read_cpus,
              "Use only these CPUs, such as 0-95 (default: $NPUKIT_BIND_CPUS, or the cpuset)");
}

void add_plan_options(Command& command, bind::Options& options) {
  add_host_options(command, options);
  const auto read_mode = [&options](const std::string& text) {
    options.mode_is_final = true;
    return into(options.mode, bind::parse_mode)(text);
  };
  command
      .parsed("--mode NAME", read_mode,
              "auto, topo_affinity or global_slice (default: $NPUKIT_BIND_MODE, or auto)")
      .offers("auto topo_affinity global_slice")
      .parsed("-d,--device,--devices N", number_into(options.device, 0, "device id"),
              "One logical device id, as in ASCEND_RT_VISIBLE_DEVICES")
      .parsed("--rank N", number_into(options.rank, 0, "rank"),
              "The visible device at this place, counting from 0")
      .not_both("--device", "--rank");
}

void add_pid_option(Command& command, std::optional<pid_t>& pid, const std::string& help,
                    Need need) {
  command.parsed("--pid PID", number_into(pid, 1, "pid"), help, need);
}

void declare_bind(Command program) {
  const Command group =
      program.command("bind", "Give each worker its CPUs, memory node and interrupts",
                      "npukit bind plan\nnpukit bind run --device 0 -- python worker.py");
  for (const auto add : {add_bind_topology, add_bind_plan, add_bind_apply, add_bind_run,
                         add_bind_check, add_bind_undo, add_bind_capture}) {
    add(group);
  }
}

}  // namespace npukit::cli
