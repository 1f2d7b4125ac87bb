#include <cmath>
#include <numeric>
#include <thread>

#include "base/duration.h"
#include "base/size.h"
#include "cli/into.h"
#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"
#include "cli/store/screen.h"

namespace npukit::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

struct TopArguments {
  std::string pool;
  std::chrono::milliseconds interval = 1s;
};

Result<std::chrono::milliseconds> parse_interval(std::string_view text) {
  auto interval = parse_duration(text);
  if (!interval || (*interval >= 100ms && *interval <= 1h)) return interval;
  return fail(ErrorCode::InvalidArgument, "the interval must be from 100ms to 1h");
}

struct Sample {
  std::string pool_name;
  Clock::time_point time;
  PoolStats pool;
  Traffic traffic;
  AgentStatus agent;
  std::vector<HostInfo> hosts;  // Empty unless the directory is up.
};

Result<Sample> take_sample(Store& store) {
  Sample sample{store.pool_name()};
  NPUKIT_ASSIGN(sample.pool, store.stats());
  --sample.pool.clients;  // This command.
  NPUKIT_ASSIGN(sample.traffic, store.traffic());
  NPUKIT_ASSIGN(sample.agent, store.agent_status());
  sample.time = Clock::now();
  if (sample.agent.directory == DirectoryState::Up) {
    sample.hosts = store.hosts().value_or(std::vector<HostInfo>{});
  }
  return sample;
}

// An agent's totals start again with the agent.
std::uint64_t growth(std::uint64_t before, std::uint64_t now) {
  return now >= before ? now - before : now;
}

// What happened between two samples, per second.
struct Activity {
  struct Flow {
    const char* name;
    const char* label;
    std::optional<double> values;
    std::optional<double> bytes;
  };
  struct Latency {
    const char* name;
    double calls = 0;
    double mean_us = 0;
    double p99_us = 0;  // The upper bound of its bucket.
  };

  double seconds = 0;
  std::optional<double> hit_rate;
  std::vector<Flow> flows;
  std::vector<Latency> latencies;
};

Activity::Latency latency_between(const char* name, const Histogram& before, Histogram now,
                                  double seconds) {
  for (std::size_t i = 0; i < now.buckets.size(); ++i) now.buckets[i] -= before.buckets[i];
  const auto calls = static_cast<double>(std::reduce(now.buckets.begin(), now.buckets.end()));
  if (calls == 0) return {name};
  int bucket = 0;
  for (std::uint64_t seen = now.buckets[0]; static_cast<double>(seen) < 0.99 * calls;) {
    seen += now.buckets[++bucket];
  }
  return {name, calls / seconds, static_cast<double>(now.total_ns - before.total_ns) / 1e3 / calls,
          std::ldexp(1.0, bucket)};
}

Activity activity_between(const Sample& before, const Sample& now) {
  const double seconds =
      std::max(std::chrono::duration<double>(now.time - before.time).count(), 1e-3);
  const auto rate = [&](std::uint64_t first, std::uint64_t last) {
    return static_cast<double>(growth(first, last)) / seconds;
  };
  const auto flow = [&](const char* name, const char* label, Traffic::Flow Traffic::* which) {
    const Traffic::Flow first = before.traffic.*which;
    const Traffic::Flow last = now.traffic.*which;
    return Activity::Flow{name, label, rate(first.values, last.values),
                          rate(first.bytes, last.bytes)};
  };
  const auto of_agent = [&](std::uint64_t AgentStats::* which) {
    return rate(before.agent.stats.*which, now.agent.stats.*which);
  };
  const auto latency = [&](const char* name, Histogram Traffic::* which) {
    return latency_between(name, before.traffic.*which, now.traffic.*which, seconds);
  };

  Activity activity{.seconds = seconds};
  auto& flows = activity.flows;
  flows = {flow("memory_hits", "Hits in memory", &Traffic::memory_hits),
           flow("disk_hits", "Hits on disk", &Traffic::disk_hits),
           flow("remote_hits", "Hits on other hosts", &Traffic::remote_hits)};
  double hits = 0;
  for (const Activity::Flow& tier : flows) hits += tier.values.value_or(0);
  const double misses = rate(before.traffic.misses, now.traffic.misses);
  if (hits + misses > 0) activity.hit_rate = hits / (hits + misses);
  flows.insert(flows.end(),
               {{"misses", "Misses", misses},
                flow("puts", "Puts", &Traffic::puts),
                {"evictions", "Evictions", rate(before.pool.evictions, now.pool.evictions)},
                {"disk_writes", "Written to disk", of_agent(&AgentStats::disk_writes),
                 of_agent(&AgentStats::disk_written_bytes)},
                {"sent", "Read by other hosts", {}, of_agent(&AgentStats::sent_bytes)},
                {"received", "Put by other hosts", {}, of_agent(&AgentStats::received_bytes)}});
  activity.latencies = {latency("lookup", &Traffic::look_up_latency),
                        latency("get", &Traffic::get_latency),
                        latency("put", &Traffic::put_latency)};
  return activity;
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
  Json report = {{"pool", now.pool_name},
                 {"seconds", activity.seconds},
                 {"objects", now.pool.objects},
                 {"used_bytes", now.pool.used_bytes},
                 {"capacity_bytes", now.pool.capacity_bytes},
                 {"clients", now.pool.clients},
                 {"hit_rate", activity.hit_rate ? Json(*activity.hit_rate) : Json()},
                 {"per_second", rates},
                 {"calls", calls},
                 {"hosts", hosts_json(now.hosts)}};
  add_agent_fields(report, now.agent);
  return report;
}

std::string bar(std::uint64_t used, std::uint64_t capacity) {
  constexpr std::uint64_t kWidth = 24;
  const std::uint64_t full = (kWidth * used + capacity / 2) / std::max<std::uint64_t>(capacity, 1);
  return fmt::format("[{:{}}]", std::string(std::min(full, kWidth), '#'), kWidth);
}

std::string format_count(double count) { return fmt::format("{:.{}f}", count, count < 10 ? 1 : 0); }

std::string format_microseconds(double time) {
  return time < 1000 ? format_count(time) + " us" : format_count(time / 1000) + " ms";
}

std::string to_text(const Sample& now, const Activity& activity) {
  const PoolStats& pool = now.pool;
  Rows state = {
      {"Pool", fmt::format("{}, {} {}", now.pool_name, pool.clients,
                           pool.clients == 1 ? "client" : "clients")},
      {"Memory",
       fmt::format("{} {} of {}, {} objects", bar(pool.used_bytes, pool.capacity_bytes),
                   format_size(pool.used_bytes), format_size(pool.capacity_bytes), pool.objects)},
      {"Hit rate", activity.hit_rate ? fmt::format("{:.1f}%", 100 * *activity.hit_rate) : "-"}};
  add_agent_rows(state, now.agent);

  // Both tables side by side, in columns that stay put as the figures change.
  static constexpr const char* kRow = "{:20}{:>9}{:>12}";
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
  return now.hosts.empty() ? text : text + '\n' + format_table(host_rows(now.hosts));
}

Status watch(Store& store, Sample before, std::chrono::milliseconds interval) {
  Screen screen;
  screen.show(to_text(before, activity_between(before, before)));
  while (screen.wait(interval)) {
    NPUKIT_ASSIGN(Sample now, take_sample(store));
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
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const Sample before, take_sample(store));
  if (!json && Screen::is_available()) {
    NPUKIT_TRY(watch(store, before, arguments.interval));
    return ExitStatus::Done;
  }
  std::this_thread::sleep_for(arguments.interval);
  NPUKIT_ASSIGN(const Sample now, take_sample(store));
  const Activity activity = activity_between(before, now);
  json ? print_json(to_json(now, activity)) : fmt::print("{}", to_text(now, activity));
  return ExitStatus::Done;
}

}  // namespace

void add_top(Command store) {
  const auto arguments = std::make_shared<TopArguments>();
  store.command("top", "Watch a pool's traffic, until q is pressed", "npukit store top")
      .text("--pool", arguments->pool, kPoolHelp)
      .parsed("--interval", "TIME", into(arguments->interval, parse_interval),
              "The time that each frame's rates cover (default: 1s)")
      .runs(with(arguments, run_top));
}

}  // namespace npukit::cli
