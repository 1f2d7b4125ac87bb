// Three hosts with disks in one process. Time passes only while the test waits, and then as fast as
// their threads can follow.
#pragma once

#include <array>
#include <future>

#include "cluster/simulated_directory.h"
#include "npukit/store.h"
#include "support/manual_clock.h"

namespace npukit::test {

inline constexpr std::size_t kHosts = 3;
inline constexpr std::array<std::string_view, 2> kSpaces{"default", "team"};
inline constexpr unsigned kHotReads = 3;

class SimulatedCluster {
 public:
  explicit SimulatedCluster(std::size_t shards = 1);
  ~SimulatedCluster();

  // This client named no namespace, so its clear empties them all.
  Store& whole(std::size_t host) { return hosts_[host].clients.back(); }
  Store& client(std::size_t host, std::size_t space) { return hosts_[host].clients[space]; }

  void start_agent(std::size_t host, std::uint64_t warm_up = 0);
  void stop_agent(std::size_t host);
  // The pool is lost, and the disk kept. The agent is left stopped.
  void reboot(std::size_t host);
  SimulatedDirectory& directory() { return directory_; }
  [[nodiscard]] bool has_joined();

  void pass(store::Duration time);
  // Lets time pass until the condition holds, for half a minute at most.
  bool comes_true(const std::function<bool()>& condition);
  // Makes a call, during which time passes only if all threads wait.
  template <typename Call>
  auto run(Call call) {
    clock_.advance(std::chrono::milliseconds(2));
    auto outcome = std::async(std::launch::async, call);
    while (outcome.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
      wait_until_idle();
      if (outcome.wait_for(std::chrono::seconds(0)) != std::future_status::ready) {
        clock_.advance(kStep);
      }
    }
    return outcome.get();
  }

 private:
  static constexpr std::chrono::milliseconds kStep{50};

  struct Machine {
    std::string pool;
    std::vector<Store> clients;
    std::optional<Store> agent;
  };

  static void wait_until_idle();
  void create_pool(std::size_t host);

  ManualClock clock_;
  SimulatedDirectory directory_;
  std::filesystem::path folder_;
  std::array<Machine, kHosts> hosts_;
};

}  // namespace npukit::test
