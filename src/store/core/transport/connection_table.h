// A server's connections, and who makes way when there are too many.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "store/core/transport/handshake.h"
#include "store/core/transport/service.h"

namespace npukit::store::transport {

struct Connection {
  Connection(ParentDescriptor socket, std::string from, Facilities& facilities)
      : host(std::move(from)), channel(std::move(socket)), service(channel, facilities) {}

  // From any thread. Whichever attends to it next finds it closed, and drops it.
  void dismiss(const char* why) {
    dismissal = why;
    deadline = Deadline::max();
    channel.shut_down();
  }

  std::uint64_t id = 0;
  const std::string host;
  std::atomic<Deadline> deadline{Deadline::max()};  // Of a handshake or frame.
  std::atomic<const char*> dismissal{nullptr};
  std::atomic<bool> has_spoken{false};

  std::mutex turn;  // Held by the thread that attends to it, for all below.
  Channel channel;
  Admission admission;
  bool is_admitted = false;
  std::optional<Frame> request;  // It waits for a thread.
  Service service;
};

// Thread-safe. Strangers, which have yet to prove themselves, take no room from peers.
class ConnectionTable {
 public:
  static constexpr std::uint64_t kFirstId = 16;

  ConnectionTable(std::size_t max_peers, std::size_t max_strangers);

  // Gives it its id. If there are too many strangers now, one is dismissed.
  void add(const std::shared_ptr<Connection>& connection);
  // Makes a stranger a peer, if there is room.
  bool seat(const Connection& connection);
  void remove(const Connection& connection);
  // Dismisses all, and any that come later.
  void close();

  [[nodiscard]] std::shared_ptr<Connection> find(std::uint64_t id) const;
  // Those with a deadline that has passed, or a service that needs its tick.
  [[nodiscard]] std::vector<std::shared_ptr<Connection>> due(Deadline now) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Entry {
    std::shared_ptr<Connection> connection;
    bool is_seated = false;
  };

  void dismiss_a_stranger();

  std::size_t max_peers_;
  std::size_t max_strangers_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Entry> all_;
  std::map<std::uint64_t, Connection*> strangers_;  // Oldest first.
  std::size_t peers_ = 0;
  std::uint64_t next_id_ = kFirstId;
  bool is_closed_ = false;
};

}  // namespace npukit::store::transport
