// A directory of one server, or of shards with a replica each. Each host has its own port on each
// node, so that one link can fail alone.
#pragma once

#include <list>
#include <thread>

#include "cluster/simulated_database.h"

namespace npukit::test {

// A frozen link delivers late what it was sent, and one that is cut refuses connections.
enum class Link { Up, Frozen, Cut };

// A master comes back empty, or its replica takes over with what it had at the last replicate().
enum class Loss { Restart, Failover };

// It is thread-safe. One server counts as shard 0.
class SimulatedDirectory {
 public:
  // Slots move in this many equal ranges.
  static constexpr std::size_t kRanges = 8;

  SimulatedDirectory(std::size_t hosts, std::size_t shards);

  // It leads to some master that the host reaches, like a name with several addresses.
  [[nodiscard]] std::string url(std::size_t host) const;
  void set_link(std::size_t host, Link link);
  // This is the link to the shard's master alone, which keeps it after a failover.
  void set_link(std::size_t host, std::size_t shard, Link link);

  // Every node comes back empty, with its clock this far ahead.
  void restart(store::Duration ahead);
  void replicate(std::size_t shard);
  void suffer(std::size_t shard, Loss loss);
  // Makes the call, and has the home shard suffer the loss once: after that many commands, or else
  // when the call has returned.
  void suffer_during(Loss loss, std::size_t commands, const std::function<void()>& call);

  [[nodiscard]] std::size_t owner_of(std::size_t range);
  [[nodiscard]] std::size_t home_shard();
  void move_range(std::size_t range, std::size_t shard);

 private:
  struct Node {
    SimulatedDatabase data;
    int run_id = 0;
    int replication_id = 0;
    int former_replication_id = 0;
    store::Deadline started = Clock::now();
  };
  struct Entrance {
    Port port;
    Link link = Link::Up;
    FileDescriptor listener;
  };
  struct HostLinks {
    Link link = Link::Up;
    std::vector<Entrance> entrances;  // Each node has one, and the last is the URL's.
  };
  struct Connection {
    std::size_t host = 0;
    std::size_t node = 0;
    FileDescriptor socket;
    std::string input;
    std::map<std::string, std::uint64_t> watched;
    std::optional<std::vector<Words>> transaction;
  };

  [[nodiscard]] bool is_sharded() const { return masters_.size() > 1; }
  [[nodiscard]] Link link_of(std::size_t host, std::size_t node) const;
  void apply_links();
  void apply_loss(std::size_t shard, Loss loss);
  void copy_to_replica(std::size_t shard);

  void serve();
  void accept_all(std::size_t host, std::size_t entrance);
  bool receive(Connection& connection);
  std::string answer(Connection& connection, const Words& command);
  [[nodiscard]] bool is_misdirected(const Connection& connection, const Words& command) const;
  [[nodiscard]] std::string describe_node(std::size_t node) const;
  [[nodiscard]] std::string describe_slots(std::size_t host) const;

  std::mutex mutex_;
  std::vector<Node> nodes_;  // Shard N has nodes 2N and 2N + 1.
  std::vector<std::size_t> masters_;
  std::array<std::size_t, kRanges> owners_{};
  std::vector<HostLinks> hosts_;
  std::list<Connection> connections_;
  std::set<int> readable_;
  store::Duration ahead_{};
  int last_id_ = 0;
  std::size_t commands_ = 0;
  std::size_t loss_at_ = SIZE_MAX;
  Loss planned_loss_ = Loss::Restart;
  std::jthread thread_;
};

}  // namespace npukit::test
