#include "cluster/simulated_cluster.h"

#include <unistd.h>

#include "base/random.h"
#include "base/text.h"
#include "support/results.h"

namespace npukit::test {

using namespace std::chrono_literals;

SimulatedCluster::SimulatedCluster(std::size_t shards) : directory_(kHosts, shards) {
  const std::string name = fmt::format("npukit-model-{:x}", random_id());
  folder_ = testing::TempDir() + name;
  for (std::size_t host = 0; host < kHosts; ++host) {
    hosts_[host].pool = fmt::format("{}-{}", name, host);
    create_pool(host);
    start_agent(host);
  }
}

SimulatedCluster::~SimulatedCluster() {
  for (Machine& host : hosts_) run([&] { host = {}; });
  std::filesystem::remove_all(folder_);
}

// It goes with its last client.
void SimulatedCluster::create_pool(std::size_t host) {
  Machine& machine = hosts_[host];
  StoreOptions options{.pool = machine.pool, .size = 4 << 20, .max_objects = 1024};
  for (const std::string_view space : kSpaces) {
    options.space = space;
    machine.clients.push_back(must(Store::open(options)));
  }
  machine.clients.push_back(must(Store::open({.pool = machine.pool})));
}

void SimulatedCluster::start_agent(std::size_t host, std::uint64_t warm_up) {
  Machine& machine = hosts_[host];
  if (machine.agent) return;
  must(run([&] {
    return machine.agent.emplace(must(Store::open({.pool = machine.pool})))
        .serve({.cluster = directory_.url(host),
                .name = std::to_string(host),
                .secret = "the secret of a simulated cluster",
                .lookup_timeout = 100ms,
                .disk = folder_ / std::to_string(host),
                .disk_size = 64 << 20,
                .cluster_name = "simulated",
                .hot_reads = kHotReads,
                .warm_up = warm_up});
  }));
}

void SimulatedCluster::stop_agent(std::size_t host) {
  run([&] { hosts_[host].agent.reset(); });
}

void SimulatedCluster::reboot(std::size_t host) {
  stop_agent(host);
  run([&] {
    hosts_[host].clients.clear();
    create_pool(host);
  });
  if (must(whole(host).stats()).objects != 0) throw std::runtime_error("the pool was kept");
}

bool SimulatedCluster::has_joined() {
  return std::ranges::all_of(hosts_, [](Machine& host) {
    const AgentStatus status = must(host.clients.back().agent_status());
    return status.directory == DirectoryState::Up && status.stats.peers == kHosts - 1;
  });
}

void SimulatedCluster::pass(store::Duration time) {
  for (; time > 0s; time -= kStep) {
    clock_.advance(kStep);
    std::this_thread::sleep_for(1ms);  // A waiting thread reads the clock this often.
    wait_until_idle();
  }
}

bool SimulatedCluster::comes_true(const std::function<bool()>& condition) {
  for (const auto end = in(30s); !condition(); pass(200ms)) {
    if (Clock::now() > end) return false;
  }
  return true;
}

// Returns once each other thread has been seen asleep. So a loaded machine slows the clock down,
// and causes no timeouts.
void SimulatedCluster::wait_until_idle() {
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (task.path().filename() == std::to_string(gettid())) continue;
    const auto is_busy = [path = task.path().string() + "/stat"] {
      const std::string status = read_file(path).value_or("");
      return status.find(") R ") != std::string::npos || status.find(") D ") != std::string::npos;
    };
    while (is_busy()) std::this_thread::sleep_for(100us);
  }
}

}  // namespace npukit::test
