#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "store/core/removal.h"

namespace npukit::store::disk {

struct PendingWrite {
  std::string key;
  Digest digest;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
  WallTime put_at = 0;
  bool is_rewrite = false;  // The disk has had it before.
  // The backlog sets these.
  std::uint64_t ticket = 0;
  std::uint64_t queued_at = 0;
};

// Queues the keys that wait to be copied out of memory. It is not thread-safe. A key has a ticket
// from add() until finish(), and a removal cancels it, so a value being copied is thrown away.
class Backlog {
 public:
  static constexpr std::size_t kMaxKeys = 1 << 20;

  enum class Queue {
    Urgent,  // The disk may have other bytes under the key.
    Aging,
    Retry,
  };

  explicit Backlog(std::uint64_t disk_bytes) : disk_bytes_(disk_bytes) {}

  // If the backlog is full, it gives up another key, and returns that.
  std::optional<PendingWrite> add(PendingWrite pending, Queue queue);
  // Issues a ticket outside the queues, for a caller that copies the value itself.
  void admit(PendingWrite& pending);
  // Returns the queue whose first key is due, if any.
  std::optional<Queue> due(bool urgent_only);
  [[nodiscard]] const PendingWrite& front(Queue queue) const {
    return queues_[index(queue)].front();
  }
  PendingWrite pop(Queue queue);
  // Returns false if the ticket was cancelled, or a later put took its place.
  bool finish(const PendingWrite& pending);
  // It leaves a value that was put after that time.
  void cancel(const Digest& key, WallTime time);
  void clear();

  [[nodiscard]] bool has(const Digest& key) const { return tickets_.contains(key); }
  [[nodiscard]] std::size_t size() const { return tickets_.size(); }

  // Says how much memory there is. With none, every key is due.
  void set_memory(std::uint64_t bytes);
  // Records whether a value was still in memory when it fell due. Misses make keys due sooner.
  void learn(std::uint64_t size, bool was_in_memory);

 private:
  struct Ticket {
    std::uint64_t number = 0;
    std::uint64_t serial = 0;
    WallTime put_at = 0;
  };

  static std::size_t index(Queue queue) { return static_cast<std::size_t>(queue); }
  [[nodiscard]] bool valid(const PendingWrite& pending) const;
  [[nodiscard]] std::size_t length() const;

  std::uint64_t disk_bytes_;
  std::array<std::deque<PendingWrite>, 3> queues_;
  std::unordered_map<Digest, Ticket, Digest::Hash> tickets_;
  std::uint64_t last_ticket_ = 0;
  // Age is counted in the bytes that were put since.
  std::uint64_t clock_ = 0;
  std::uint64_t due_age_ = 0;
  std::uint64_t age_reduction_ = 0;  // It is subtracted from due_age_.
};

}  // namespace npukit::store::disk
