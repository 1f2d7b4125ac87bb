#include <algorithm>
#include <cmath>
#include <thread>

#include "base/duration.h"
#include "base/size.h"
#include "cli/store/activity.h"
#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"
#include "cli/store/screen.h"
#include "cli/terminal.h"

namespace npukit::cli {
namespace {

using namespace std::chrono_literals;

struct TopArguments {
  std::string pool;
  NamespaceName space;
  std::chrono::milliseconds interval = 1s;
};

Result<std::chrono::milliseconds> parse_interval(std::string_view text) {
  auto interval = parse_duration(text);
  if (!interval || (*interval >= 100ms && *interval <= 1h)) return interval;
  return fail(ErrorCode::InvalidArgument, "the interval must be from 100ms to 1h");
}

Json to_json(const Sample& now, const Activity& activity) {
  Json rates = Json::object();
  for (const Activity::Flow& flow : activity.flows) {
    if (flow.values) rates[flow.name]["values"] = *flow.values;
    if (flow.bytes) rates[flow.name]["bytes"] = *flow.bytes;
  }
  Json calls = Json::object();
  for (const Activity::Latency& one : activity.latencies) {
    calls[one.name] = {{"per_second", one.calls}, {"mean_us", one.mean_us}, {"p99_us", one.p99_us}};
  }
  Json spaces = Json::array();
  for (const Activity::Namespace& space : activity.namespaces) {
    Json& one = spaces.emplace_back(namespace_json(space.stats));
    space.hit_rate.add_to(one, "hit_rate");
    HitRate::of(space.stats).add_to(one, "total_hit_rate");
    one["per_second"] = {{"lookups", space.lookups}, {"evictions", space.evictions}};
  }
  Json report = {{"pool", now.pool_name},
                 {"seconds", activity.seconds},
                 {"objects", now.pool.objects},
                 {"used_bytes", now.pool.used_bytes},
                 {"capacity_bytes", now.pool.capacity_bytes},
                 {"clients", now.pool.clients},
                 {"per_second", rates},
                 {"calls", calls},
                 {"namespaces", spaces},
                 {"hosts", hosts_json(now.hosts)}};
  activity.hit_rate.add_to(report, "hit_rate");
  activity.total_hit_rate.add_to(report, "total_hit_rate");
  add_agent_fields(report, now.agent);
  return report;
}

std::string format_count(double count) { return fmt::format("{:.{}f}", count, count < 10 ? 1 : 0); }

std::string format_microseconds(double time) {
  return time < 1000 ? format_count(time) + " us" : format_count(time / 1000) + " ms";
}

// The busiest come first, and leave room on the screen for the hosts.
std::string namespace_table(std::vector<Activity::Namespace> spaces) {
  constexpr std::size_t kRows = 10;
  std::ranges::stable_sort(spaces, std::greater(), [](const Activity::Namespace& space) {
    return std::pair(space.lookups, space.stats.used_bytes);
  });
  Table rows = {
      {"Namespace", "Hit rate", "In all", "Look-ups/s", "Evictions/s", "Memory", "Quota"}};
  for (const auto& [stats, hit_rate, lookups, evictions] : spaces) {
    if (rows.size() > kRows) {
      return format_table(rows) + fmt::format("and {} more (see `npukit store namespace list`)\n",
                                              spaces.size() - kRows);
    }
    rows.push_back({printable(stats.name), hit_rate.text(), HitRate::of(stats).text(),
                    format_count(lookups), format_count(evictions), format_size(stats.used_bytes),
                    size_or_dash(stats.quota_bytes)});
  }
  return format_table(rows);
}

std::string to_text(const Sample& now, const Activity& activity) {
  const PoolStats& pool = now.pool;
  Table state = {
      {"Pool", fmt::format("{}, {}", now.pool_name, counted(pool.clients, "client"))},
      {"Memory", fmt::format("{} {} of {}, {}", bar(pool.used_bytes, pool.capacity_bytes),
                             format_size(pool.used_bytes), format_size(pool.capacity_bytes),
                             counted(pool.objects, "object"))},
      {"Hit rate",
       fmt::format("{} (in all: {})", activity.hit_rate.text(), activity.total_hit_rate.text())}};
  add_agent_rows(state, now.agent);

  // Both tables side by side, in columns that stay put as the figures change.
  static constexpr const char* kRow = "{:21}{:>9}{:>12}";
  static constexpr const char* kCalls = "    {:7}{:>8}{:>9}{:>9}";
  std::string text = format_table(state) + '\n' + fmt::format(kRow, "", "VALUES/S", "BYTES/S") +
                     fmt::format(kCalls, "", "CALLS/S", "MEAN", "P99") + '\n';
  for (std::size_t i = 0; i < activity.flows.size(); ++i) {
    const Activity::Flow& flow = activity.flows[i];
    text += fmt::format(kRow, flow.label, flow.values ? format_count(*flow.values) : "-",
                        flow.bytes ? format_size(std::llround(*flow.bytes)) : "-");
    if (i < activity.latencies.size()) {
      const Activity::Latency& one = activity.latencies[i];
      const auto time = [&](double us) { return one.calls > 0 ? format_microseconds(us) : "-"; };
      text += fmt::format(kCalls, one.name, format_count(one.calls), time(one.mean_us),
                          time(one.p99_us));
    }
    text += '\n';
  }
  text += '\n' + namespace_table(activity.namespaces);
  return now.hosts.empty() ? text : text + '\n' + format_table(host_rows(now.hosts));
}

Status watch(Store& store, Sample before, const TopArguments& arguments) {
  Screen screen;
  screen.show(to_text(before, activity_between(before, before)));
  while (screen.wait(arguments.interval)) {
    NPUKIT_ASSIGN(Sample now, take_sample(store, arguments.space));
    // Staying would keep a cache alive that its users expect to be emptied.
    if (!now.pool.kept && now.pool.clients == 0) {
      return fail(ErrorCode::Closed, "pool '{}' has gone with its last client", now.pool_name);
    }
    screen.show(to_text(now, activity_between(before, now)));
    before = std::move(now);
  }
  return {};
}

Result<ExitStatus> run_top(const TopArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool, arguments.space));
  NPUKIT_ASSIGN(const Sample before, take_sample(store, arguments.space));
  if (!json && Screen::is_available()) {
    NPUKIT_TRY(watch(store, before, arguments));
    return ExitStatus::Done;
  }
  std::this_thread::sleep_for(arguments.interval);
  NPUKIT_ASSIGN(const Sample now, take_sample(store, arguments.space));
  const Activity activity = activity_between(before, now);
  json ? print_json(to_json(now, activity)) : fmt::print("{}", to_text(now, activity));
  return ExitStatus::Done;
}

}  // namespace

void add_top(Command store) {
  const auto arguments = std::make_shared<TopArguments>();
  on_namespace(
      store.command("top", "Watch a pool's traffic, until q is pressed", "npukit store top"),
      *arguments, "Give only this namespace's hit rate (default: $NPUKIT_NAMESPACE, else all)")
      .parsed("--interval TIME", into(arguments->interval, parse_interval),
              "The time that each frame's rates cover (default: 1s)")
      .runs(with(arguments, run_top));
}

}  // namespace npukit::cli
