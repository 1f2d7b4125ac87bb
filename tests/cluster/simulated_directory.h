// A directory whose leases and time follow the injected clock, as a real server's cannot. It knows
// the commands that hosts use, and gives each host a port, so that one link can fail alone. With
// NPUKIT_MODEL_SHARD=1 it is a cluster of one shard, so that hosts use stamps and resume.
#pragma once

#include <list>
#include <map>
#include <set>
#include <thread>

#include "directory/server.h"

namespace npukit::test {

// A frozen link delivers late what it was sent, and one that is cut refuses connections.
enum class Link { Up, Frozen, Cut };

// It is thread-safe.
class SimulatedDirectory {
 public:
  explicit SimulatedDirectory(std::size_t hosts);

  [[nodiscard]] std::string url(std::size_t host) const;
  void set_link(std::size_t host, Link link);
  // It comes back empty, with its clock this far ahead.
  void restart(store::Duration ahead);
  // Makes the call, and restarts once: after that many commands, or else when it has returned.
  void restart_during(std::size_t commands, const std::function<void()>& call);

 private:
  struct Entrance {
    Port port;
    Link link = Link::Cut;
    FileDescriptor listener;
  };
  struct Connection {
    std::size_t host = 0;
    FileDescriptor socket;
    std::string input;
    std::map<std::string, std::uint64_t> watched;
    std::optional<std::vector<Words>> transaction;
  };
  struct Value {
    std::optional<std::string> text;
    store::Deadline end = store::Deadline::max();
    std::set<std::string> members;
    std::map<std::string, std::string> fields;
    std::uint64_t writes = 0;
  };

  void lose_everything();
  void serve();
  std::string answer(Connection& connection, const Words& command);
  std::string read(const Words& command);
  std::string write(const Words& command);
  Value& value_of(const std::string& name);
  [[nodiscard]] std::int64_t microseconds() const;

  std::mutex mutex_;
  std::vector<Entrance> entrances_;
  std::list<Connection> connections_;
  std::map<std::string, Value> values_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::string> log_;
  store::Duration ahead_{};
  int restarts_ = 0;
  std::size_t commands_ = 0;
  std::size_t restart_at_ = SIZE_MAX;
  std::jthread thread_;
};

}  // namespace npukit::test
