// A server's idle threads all wait on one epoll set, and the one that is woken serves the request
// itself, so there is no hand-over. There is always one left to wait.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "store/core/transport/connection_table.h"
#include "store/core/transport/server.h"
#include "store/core/transport/thread_pool.h"

namespace npukit::store::transport {

class Reactor {
 public:
  Reactor(const ServerOptions& options, Credentials credentials, std::unique_ptr<Listener> listener,
          Backend& backend);
  ~Reactor();

  Status start();
  [[nodiscard]] ServerStats stats() const;

 private:
  using Shared = std::shared_ptr<ServerConnection>;
  enum class Next { Listen, Queue };

  bool add_worker();
  void work();
  void run_timer();
  void accept_some();
  Status watch(int operation, int descriptor, std::uint64_t id, short events) const;

  void handle(const Shared& connection, bool& has_slot);
  Result<Next> advance(const Shared& connection, bool& has_slot);
  void drop(ServerConnection& connection, const Error& error);
  void log_refusal(const std::string& host, std::string_view why);

  // A slot is the right to run a request that may block.
  bool take_slot_or_queue(const Shared& connection);
  Shared pass_slot_on();

  const Credentials credentials_;
  const unsigned max_requests_;
  const std::unique_ptr<Listener> listener_;
  ServerState state_;
  ConnectionTable table_;
  ParentDescriptor epoll_;
  ParentDescriptor stop_;

  std::atomic<bool> is_stopping_{false};
  std::atomic<bool> is_accept_paused_{false};
  std::atomic<unsigned> workers_{0};
  std::atomic<unsigned> idle_workers_{0};
  std::atomic<std::uint64_t> refused_{0};

  std::mutex mutex_;  // It guards the slots and the log.
  unsigned slots_taken_ = 0;
  std::deque<Shared> queue_;
  Deadline next_log_;
  std::uint64_t unlogged_ = 0;

  Threads threads_;
};

}  // namespace npukit::store::transport
