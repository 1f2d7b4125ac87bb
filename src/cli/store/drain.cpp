#include "base/duration.h"
#include "base/size.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/terminal.h"
#include "store/access.h"
#include "store/cache/draining.h"

namespace npukit::cli {
namespace {

using store::DrainReport;

struct DrainArguments {
  std::string pool;
  std::chrono::milliseconds timeout = std::chrono::minutes{1};
};

Result<DrainReport> drain_with_progress(store::Cache& cache, std::chrono::milliseconds timeout) {
  Progress progress("Draining");
  return drain_host(cache, timeout, [&](const DrainReport& so_far) {
    progress.update(so_far.handed_over.bytes, so_far.total.bytes);
  });
}

std::string why_values_are_left(const DrainReport& report, std::chrono::milliseconds timeout) {
  switch (report.end) {
    case DrainReport::End::NoOtherHost:
      return "no other host can take them";
    case DrainReport::End::NoSpace:
      return "the other hosts have no more space for them";
    case DrainReport::End::Refused:
      return printable(report.problem);
    case DrainReport::End::TimedOut:
      return fmt::format("the time limit of {} was reached", format_duration(timeout));
    default:
      return "they left this host's memory meanwhile";
  }
}

Result<ExitStatus> run_drain(const DrainArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  const auto start = std::chrono::steady_clock::now();
  NPUKIT_ASSIGN(const DrainReport report, drain_with_progress(*cache, arguments.timeout));
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  const Traffic::Flow& done = report.handed_over;
  const Traffic::Flow left{report.total.values - std::min(report.total.values, done.values),
                           report.total.bytes - std::min(report.total.bytes, done.bytes)};
  if (json) {
    constexpr std::array kEnds = {"done", "no_other_host", "no_space", "refused", "timed_out"};
    print_json({{"pool", store.pool_name()},
                {"result", kEnds.at(static_cast<std::size_t>(report.end))},
                {"hosts", report.hosts},
                {"drained_objects", done.values},
                {"drained_bytes", done.bytes},
                {"left_objects", left.values},
                {"left_bytes", left.bytes},
                {"seconds", took.count()}});
  } else {
    fmt::print("Handed {} ({}) of pool '{}' to {} in {:.1f} s.\n", counted(done.values, "value"),
               format_size(done.bytes), store.pool_name(), counted(report.hosts, "other host"),
               took.count());
  }
  if (left.values == 0) return ExitStatus::Done;
  const std::string message =
      fmt::format("{} ({}) not handed over: {}", counted(left.values, "value"),
                  format_size(left.bytes), why_values_are_left(report, arguments.timeout));
  // A time limit, a lone host and full hosts are all to be expected. A refusal is not.
  const bool has_failed = report.end == DrainReport::End::Refused;
  has_failed ? print_error(message) : print_warning(message);
  return has_failed ? ExitStatus::Failed : ExitStatus::Done;
}

}  // namespace

void add_drain(Command store) {
  const auto arguments = std::make_shared<DrainArguments>();
  on_pool(store.command("drain", "Hand this host's values to the others before it stops",
                        "npukit store drain --timeout 5m"),
          arguments->pool)
      .time("--timeout", arguments->timeout, "When to stop and leave the rest (default: 1m)")
      .refuses("--namespace", "it drains all namespaces of the pool")
      .runs(with(arguments, run_drain));
}

}  // namespace npukit::cli
