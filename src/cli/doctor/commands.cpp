#include <cstdlib>
#include <optional>

#include "base/environment.h"
#include "base/errors.h"
#include "cli/doctor/checks.h"
#include "cli/doctor/report.h"
#include "cli/parts.h"
#include "hold/options.h"

namespace npukit::cli {
namespace doctor {
namespace {

struct Arguments {
  std::string pool;
  bool selftest = false;
  std::vector<int> devices;
  std::string runtime;
  std::chrono::milliseconds timeout = std::chrono::minutes(2);
};

void check_accelerator(const Arguments& arguments, const std::string& name, const Sink& report) {
  device::Runtime* const runtime = check_runtime(name, report);
  if (runtime == nullptr) return;
  const std::vector<int> devices = check_devices(*runtime, arguments.devices, report);
  std::optional<int> with_memory;
  for (const int device : devices) {
    if (arguments.selftest && test_device(*runtime, device, report) && !with_memory)
      with_memory = device;
  }
  // The export gives up first, for it can say more.
  if (with_memory) report(test_profiling(*runtime, *with_memory, arguments.timeout * 3 / 4));
  if (const Status closed = runtime->close(device::Finalise::Yes); !closed) {
    Finding finding{"shutdown"};
    finding.flag(Verdict::Problem, closed.error().message, kReportIt);
    report(finding);
  }
}

Result<ExitStatus> run(const Arguments& arguments, bool json) {
  const auto listed = list_pools().value_or(std::vector<PoolListing>());
  if (!arguments.pool.empty() &&
      std::ranges::count(listed, arguments.pool, &PoolListing::name) == 0) {
    return fail(ErrorCode::NotFound, "there is no pool named '{}'", arguments.pool);
  }
  // The store and the profiler choose their runtime by it.
  if (!arguments.runtime.empty()) setenv("NPUKIT_RUNTIME", arguments.runtime.c_str(), 1);
  const std::string runtime = device::default_runtime_name();
  Report report(json);
  const Sink add = [&](const Finding& finding) { report.add(finding); };
  check_host(add);
  run_isolated([&](const Sink& sink) { check_accelerator(arguments, runtime, sink); },
               arguments.timeout, add);
  std::vector<Store> pools =
      join_pools(arguments.pool.empty() ? environment("NPUKIT_POOL").value_or("") : arguments.pool);
  add(check_sharing(pools));
  check_agents(pools, add);
  report.finish(runtime);
  return report.has_problem() ? ExitStatus::CheckFailed : ExitStatus::Done;
}

}  // namespace
}  // namespace doctor

void declare_doctor(Command program) {
  const auto arguments = std::make_shared<doctor::Arguments>();
  program
      .command("doctor", "Check whether npukit works on this host",
               "npukit doctor --selftest --json > report.json")
      .parsed("--pool NAME", into(arguments->pool, resolve_pool_name),
              "Check only this pool's agent (default: $NPUKIT_POOL, else all your pools)")
      .flag("--selftest", arguments->selftest,
            "Also allocate, copy, use a store and record a profile")
      .devices(into(arguments->devices, hold::parse_devices),
               "Open only these, such as 0,2-3 (default: all that are visible)")
      .parsed("--runtime NAME", into(arguments->runtime, hold::parse_runtime),
              "ascend, cuda or host (default: $NPUKIT_RUNTIME, else detected)")
      .offers("ascend cuda host")
      .time("--timeout", arguments->timeout, "Give up on a check that takes longer (default: 2m)")
      .runs(with(arguments, doctor::run));
}

}  // namespace npukit::cli
