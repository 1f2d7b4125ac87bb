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

struct ServerConnection {
  ServerConnection(ParentDescriptor socket, std::string from, ServerState& state)
      : host(std::move(from)), channel(std::move(socket)), service(channel, state) {}

  // Any thread may call it. The next one to handle the connection finds it closed, and drops it.
  void disconnect(const char* why) {
    disconnect_reason = why;
    deadline = Deadline::max();
    channel.shut_down();
  }

  std::uint64_t id = 0;
  const std::string host;
  std::atomic<Deadline> deadline{Deadline::max()};  // It limits a handshake or a frame.
  std::atomic<const char*> disconnect_reason{nullptr};
  std::atomic<bool> has_sent_data{false};

  std::mutex mutex;  // The handling thread holds it. It guards all below.
  Channel channel;
  Admission admission;
  bool is_admitted = false;
  std::optional<Frame> request;  // It waits for a thread.
  Service service;
};

// It is thread-safe. Connections that are in the handshake have a limit apart from peers.
class ConnectionTable {
 public:
  static constexpr std::uint64_t kFirstId = 16;

  ConnectionTable(std::size_t max_peers, std::size_t max_handshakes);

  // Gives it its id. If too many are in the handshake now, one is disconnected.
  void add(const std::shared_ptr<ServerConnection>& connection);
  // Counts a connection as a peer, unless there are too many.
  bool admit(const ServerConnection& connection);
  void remove(const ServerConnection& connection);
  // Disconnects all, and any that come later.
  void close();

  [[nodiscard]] std::shared_ptr<ServerConnection> find(std::uint64_t id) const;
  // Returns those whose deadline has passed, or whose service needs its tick.
  [[nodiscard]] std::vector<std::shared_ptr<ServerConnection>> due(Deadline now) const;
  [[nodiscard]] std::size_t size() const;

 private:
  struct Slot {
    std::shared_ptr<ServerConnection> connection;
    bool is_admitted = false;
  };

  void disconnect_one_pending();

  std::size_t max_peers_;
  std::size_t max_pending_;
  mutable std::mutex mutex_;
  std::unordered_map<std::uint64_t, Slot> all_;
  std::map<std::uint64_t, ServerConnection*> pending_;  // The oldest is first.
  std::size_t peers_ = 0;
  std::uint64_t next_id_ = kFirstId;
  bool is_closed_ = false;
};

}  // namespace npukit::store::transport
