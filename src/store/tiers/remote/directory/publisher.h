// This thread appends this host's records to the directory, in order.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "store/tiers/remote/directory/connection.h"
#include "store/tiers/remote/directory/garbage_collector.h"
#include "store/tiers/remote/directory/publish_queue.h"

namespace npukit::store::directory {

// It is thread-safe.
class Publisher {
 public:
  explicit Publisher(GarbageCollector& collector);
  ~Publisher();

  void update(std::span<const Change> changes);
  bool flush(Deadline deadline);
  [[nodiscard]] RegistrarStats stats() const;

  // The incarnation must have its lease. Under a new one, every key is sent again.
  void resume(const DirectoryServer& server, Incarnation incarnation);
  // Sends nothing, and fails every flush, until resume().
  void pause();
  void follow(const SyncStatus& sync);
  // Returns once why a batch failed. Nobody knows what became of it, so the incarnation must end.
  std::optional<Error> take_failure();

 private:
  void run(const std::stop_token& stop);
  Status send(const DirectoryServer& server, Incarnation incarnation, WallTime clock_offset,
              const std::stop_token& ended);
  void change_incarnation(Incarnation incarnation);

  GarbageCollector& collector_;
  mutable std::mutex mutex_;
  std::condition_variable work_;
  std::condition_variable progress_;
  PublishQueue queue_;
  DirectoryServer server_;
  Incarnation incarnation_ = 0;
  std::stop_source ended_;  // It interrupts the batch of an incarnation that is over.
  bool paused_ = true;
  WallTime clock_offset_ = 0;
  std::optional<Error> failure_;
  Incarnation failed_incarnation_ = 0;  // It is the last to have a batch fail.
  std::uint64_t in_flight_ = 0;
  std::uint64_t publications_ = 0;

  // Only the thread uses these.
  RedisConnection connection_;
  Incarnation connected_for_ = 0;
  std::vector<Outgoing> batch_;
  Commands commands_;
  std::jthread thread_;
};

}  // namespace npukit::store::directory
