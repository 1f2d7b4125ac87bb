// Measures the directory's client against a real server on loopback.
// Usage: directory_bench [lookup] [traffic] [republish] [notice] [shards] [groups] [large]
#include <fmt/core.h>
#include <hiredis/hiredis.h>
#include <malloc.h>

#include <algorithm>
#include <csignal>
#include <list>
#include <thread>

#include "base/text.h"
#include "directory/server.h"
#include "store/tiers/remote/directory/connection.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr std::uint64_t kBatch = 256;

void check(bool holds) {
  if (!holds) throw std::runtime_error("the directory gave a wrong answer, or none");
}

double seconds_of(const std::function<void()>& work) {
  const auto start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double quantile(std::vector<double> samples, double share) {
  std::ranges::sort(samples);
  return samples[static_cast<std::size_t>(share * static_cast<double>(samples.size() - 1))];
}

// The two take turns, each on keys of its own, so that neither warms the cache for the other.
void lookup() {
  constexpr std::uint64_t kKeys = 1000 * kBatch;
  const Server server;
  const Host host(server.url(), 1);
  host.put(0, kKeys);
  check(host.sees(0) && host.registrar->flush(soon()));
  const auto finder = server.client();
  const std::unique_ptr<redisContext, void (*)(redisContext*)> bare(
      redisConnect("127.0.0.1", server.port()), redisFree);

  for (const bool listed : {true, false}) {
    std::uint64_t turn = 0;
    const auto next = [&] { return keys(turn++ * kBatch % kKeys + (listed ? 0 : kKeys), kBatch); };
    std::vector<double> ours;
    std::vector<double> hiredis;
    for (int pass = 0; pass < 2000; ++pass) {
      const auto wanted = next();
      ours.push_back(seconds_of(
          [&] { check(finder->find(wanted, soon()).value().size() == (listed ? kBatch : 0)); }));

      std::vector<std::string> names;
      for (const store::Digest& key : next()) names.push_back(name_of(key));
      hiredis.push_back(seconds_of([&] {
        for (const std::string& name : names) {
          redisAppendCommand(bare.get(), "HVALS %b", name.data(), name.size());
        }
        for (std::uint64_t left = kBatch; left > 0; --left) {
          void* reply = nullptr;
          check(redisGetReply(bare.get(), &reply) == REDIS_OK);
          freeReplyObject(reply);
        }
      }));
    }
    const double time = quantile(ours, 0.5);
    fmt::print("256 {} keys: {:.0f} us, {:.2f} x the same commands by hiredis\n",
               listed ? "listed" : "absent", time * 1e6, time / quantile(hiredis, 0.5));
  }
}

// Commands, bytes in and bytes out, by the server's own counters, and the seconds they took.
std::array<double, 4> cost_of(const Server& server, const std::function<void()>& work) {
  server.ask({"CONFIG", "RESETSTAT"});
  const double seconds = seconds_of(work);
  const std::string stats = server.ask({"INFO", "stats"})[0];
  const auto field = [&](std::string_view name) {
    return std::stod(stats.substr(stats.find(name) + name.size()));
  };
  return {field("total_commands_processed:"), field("total_net_input_bytes:"),
          field("total_net_output_bytes:"), seconds};
}

void traffic(int count) {
  constexpr std::uint64_t kKeys = 100 * kBatch;
  const Server server;
  std::list<Host> hosts;
  for (int i = 1; i <= count; ++i) hosts.emplace_back(server.url(), i);
  for (const Host& host : hosts) check(host.sees(count - 1));
  const auto idle = cost_of(server, [] { std::this_thread::sleep_for(3s); });
  const auto print = [&](std::string_view what, std::array<double, 4> cost, double units) {
    fmt::print("{} hosts, {}: {:.3f} commands, {:.0f} bytes in, {:.0f} bytes out\n", count, what,
               cost[0] / units, cost[1] / units, cost[2] / units);
  };
  print("a host's idle second", idle, idle[3] * count);

  const auto measure = [&](std::string_view what, const std::function<void()>& work) {
    auto cost = cost_of(server, work);
    for (int i = 0; i < 3; ++i) cost[i] -= idle[i] / idle[3] * cost[3];
    print(what, cost, kKeys);
  };
  const Host& host = hosts.front();
  const auto finder = server.client();
  measure("a put", [&] {
    for (std::uint64_t first = 0; first < kKeys; first += kBatch) {
      host.put(first, kBatch);
      check(host.registrar->flush(soon()));
    }
  });
  measure("a key found", [&] {
    for (std::uint64_t first = 0; first < kKeys; first += kBatch) {
      check(finder->find(keys(first, kBatch), soon()).has_value());
    }
  });
  measure("a retraction", [&] {
    host.remove(0, kKeys);
    for (int looks = 0; looks < 20 && std::stoi(server.ask({"DBSIZE"})[0]) > count + 5; ++looks) {
      std::this_thread::sleep_for(500ms);
    }
  });
}

std::size_t resident() {
  malloc_trim(0);
  const std::string status = read_file("/proc/self/status").value();
  return 1024 * std::stoull(std::string(field_of(status, "VmRSS:").value()));
}

void republish() {
  constexpr std::uint64_t kKeys = 1000000;
  Server server;
  Host host(server.url(), 1);
  check(host.sees(0));
  std::uint64_t next = 2 * kKeys;
  const auto put_one = [&] {
    return seconds_of([&] {
      host.put(next++, 1);
      host.registrar->flush(soon());
    });
  };
  std::vector<double> waits(1000);
  std::ranges::generate(waits, put_one);
  fmt::print("a put and its flush: {:.0f} us\n", quantile(waits, 0.5) * 1e6);

  const std::size_t before = resident();
  for (std::uint64_t first = 0; first < kKeys; first += 1000) host.put(first, 1000);
  check(host.registrar->flush(soon()));
  fmt::print("bytes per key: {} in the registrar, {} in the server\n",
             (resident() - before) / kKeys, std::stoull(server.info("used_memory")) / kKeys);

  server.kill();
  std::this_thread::sleep_for(2s);
  server.start();
  waits.clear();
  const double seconds = seconds_of([&] {
    check(host.sees(0));
    for (; host.registrar->stats().pending_changes > 0; std::this_thread::sleep_for(10ms)) {
      waits.push_back(put_one());
    }
  });
  check(count_listed(*server.client(), 0, kKeys) == kKeys);
  fmt::print("a million keys listed again after {:.2f} s; puts meanwhile: {:.1f} ms, p99 {:.1f}\n",
             seconds, quantile(waits, 0.5) * 1e3, quantile(waits, 0.99) * 1e3);
}

// It is the sum of the servers' CPU time.
double cpu_seconds(const std::deque<Server>& servers) {
  double sum = 0;
  for (const Server& server : servers) {
    sum += std::stod(read_file(fmt::format("/proc/{}/schedstat", server.pid())).value()) / 1e9;
  }
  return sum;
}

// One host fills the directory, and then turns keys over and looks them up, a batch at a time.
void scale(const std::deque<Server>& servers, std::uint64_t held, int idle_hosts,
           std::size_t group_size = 0) {
  constexpr std::uint64_t kTurned = 400 * kBatch;
  const auto total = [&](const std::string& field) {
    double sum = 0;
    for (const Server& server : servers) sum += std::stod(server.info(field));
    return sum;
  };
  const auto cpu_of = [&](const std::function<void()>& work) {
    const double before = cpu_seconds(servers);
    const double seconds = seconds_of(work);
    return std::pair(cpu_seconds(servers) - before, seconds);
  };
  const auto idle = [&] { return cpu_of([] { std::this_thread::sleep_for(2s); }).first / 2; };
  Host host(servers[0].url(), 1);
  host.group_size = group_size;
  check(host.sees(0));
  // The first host sweeps each shard once, which is no part of any key's cost.
  while (servers.size() > 1 && servers.back().info("cmdstat_scan").empty()) {
    std::this_thread::sleep_for(100ms);
  }
  const double unused = idle();
  const auto wait_until_published = [&] {
    while (host.registrar->stats().pending_changes > 0) std::this_thread::sleep_for(10ms);
  };
  const auto fill = cpu_of([&] {
    for (std::uint64_t first = 0; first < held; first += 1000) host.put(first, 1000);
    wait_until_published();
  });
  const auto keys_held = static_cast<double>(held);
  fmt::print("{} shards, {} keys: {:.0f} bytes and {:.2f} us each, listed in {:.1f} s\n",
             servers.size(), held, total("used_memory") / keys_held, fill.first / keys_held * 1e6,
             fill.second);
  const auto turned = cpu_of([&] {
    for (std::uint64_t first = 0; first < kTurned; first += kBatch) {
      host.put(held + first, kBatch);
      host.remove(first, kBatch);
      check(host.registrar->flush(soon()));
    }
  });
  fmt::print("  a key put and evicted: {:.2f} us\n", turned.first / kTurned * 1e6);
  const auto finder = host.client();
  for (const bool listed : {true, false}) {
    std::vector<double> waits;
    const auto spent = cpu_of([&] {
      for (std::uint64_t first = 0; first < kTurned; first += kBatch) {
        const auto wanted = keys(first + (listed ? kTurned : 0), kBatch, group_size);
        waits.push_back(seconds_of(
            [&] { check(finder->find(wanted, soon()).value().size() == (listed ? kBatch : 0)); }));
      }
    });
    fmt::print("  a key {}: {:.2f} us, and 256 take {:.0f} us\n", listed ? "found" : "not found",
               spent.first / kTurned * 1e6, quantile(waits, 0.5) * 1e6);
  }
  if (idle_hosts == 0) return;
  const double connections = total("connected_clients");
  std::list<Host> hosts;
  for (int i = 1; i <= idle_hosts; ++i) hosts.emplace_back(servers[0].url(), 1 + i);
  for (const Host& each : hosts) check(each.sees(idle_hosts));
  std::this_thread::sleep_for(1s);
  fmt::print("  an idle host of {}: {:.2f} ms a second, {:.1f} connections\n", idle_hosts + 1,
             (idle() - unused) / idle_hosts * 1e3,
             (total("connected_clients") - connections) / idle_hosts);
}

void notice() {
  const Server server;
  std::list<Host> hosts;
  for (int i = 1; i <= 4; ++i) check(hosts.emplace_back(server.url(), i).sees(i - 1));
  const Host& watcher = hosts.front();
  check(watcher.sees(3));
  const auto time = [](std::string_view what, const std::function<bool()>& wait) {
    fmt::print("{} is noticed after {:.0f} ms\n", what, seconds_of([&] { check(wait()); }) * 1e3);
  };
  time("a new host",
       [&] { return hosts.emplace_back(server.url(), 5).sees(4) && watcher.sees(4); });
  time("a host that leaves", [&] { return hosts.pop_back(), watcher.sees(3); });
  time("a removal", [&] {
    hosts.back().log_removal(0);
    return comes_true([&] { return !watcher.heard().removals.empty(); });
  });
  check(watcher.sees(3));
  hosts.back().stalled = true;
  check(comes_true([&] { return server.client()->hosts(soon()).value().size() == 3; }));
  time("an expired lease", [&] { return watcher.sees(2); });
  hosts.back().stalled = false;
  server.signal(SIGSTOP);
  time("a frozen server", [&] { return watcher.loss() != "no loss"; });
}

}  // namespace
}  // namespace npukit::test

int main(int argc, char** argv) {
  using namespace npukit::test;
  const Words names(argv + 1, argv + argc);
  const auto wanted = [&](const char* name) {
    return names.empty() || std::ranges::count(names, name) > 0;
  };
  if (wanted("lookup")) lookup();
  if (wanted("traffic")) {
    for (const int hosts : {4, 40}) traffic(hosts);
  }
  if (wanted("republish")) republish();
  if (wanted("notice")) notice();
  if (wanted("shards")) {
    std::deque<Server> one(1);
    scale(one, 1000000, 39);
    one.clear();
    for (const std::size_t count : {3, 6}) scale(Shards(count).nodes, 1000000, 39);
  }
  if (wanted("groups")) {
    fmt::print("In groups of 8:\n");
    scale(std::deque<Server>(1), 1000000, 0, 8);
    scale(Shards(6).nodes, 1000000, 0, 8);
  }
  if (wanted("large")) scale(Shards(6).nodes, 10000000, 0);
}
