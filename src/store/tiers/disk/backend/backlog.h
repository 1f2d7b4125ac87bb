// The keys that wait to be copied out of memory, and when their turn comes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <unordered_map>

#include "store/core/digest.h"

namespace npukit::store::disk {

struct Wanted {
  std::string key;
  Digest digest;
  std::uint64_t size = 0;
  std::uint64_t serial = 0;
  bool again = false;  // The disk has had it before.
  // The backlog sets these.
  std::uint64_t ticket = 0;
  std::uint64_t born = 0;
};

// Not thread-safe. A key has a ticket from add() until finish(), and a removal cancels it, so a
// value that was being copied meanwhile is thrown away.
class Backlog {
 public:
  static constexpr std::size_t kMaxKeys = 1 << 20;

  enum class Lane {
    Urgent,  // The disk may have other bytes under the key.
    Aging,
    Retry,
  };

  explicit Backlog(std::uint64_t disk_bytes) : disk_bytes_(disk_bytes) {}

  // If the backlog is full, it gives up another key, and returns that.
  std::optional<Wanted> add(Wanted wanted, Lane lane);
  // A ticket with no place in a lane, for a caller that copies the value itself.
  void admit(Wanted& wanted);
  // The lane whose first key is due, if any.
  std::optional<Lane> due(bool urgent_only);
  [[nodiscard]] const Wanted& front(Lane lane) const { return lanes_[index(lane)].front(); }
  Wanted pop(Lane lane);
  // False if the ticket was cancelled, or a later put took its place.
  bool finish(const Wanted& wanted);
  void cancel(const Digest& key) { tickets_.erase(key); }
  void clear();

  [[nodiscard]] bool has(const Digest& key) const { return tickets_.contains(key); }
  [[nodiscard]] std::size_t size() const { return tickets_.size(); }

  // Says how much memory there is. With none, every key is due.
  void set_memory(std::uint64_t bytes);
  // Whether a value was still in memory when its turn came. Misses bring the turns forward.
  void learn(std::uint64_t size, bool caught);

 private:
  struct Ticket {
    std::uint64_t number = 0;
    std::uint64_t serial = 0;
  };

  static std::size_t index(Lane lane) { return static_cast<std::size_t>(lane); }
  [[nodiscard]] bool valid(const Wanted& wanted) const;
  [[nodiscard]] std::size_t length() const;

  std::uint64_t disk_bytes_;
  std::array<std::deque<Wanted>, 3> lanes_;
  std::unordered_map<Digest, Ticket, Digest::Hash> tickets_;
  std::uint64_t last_ticket_ = 0;
  // Age is counted in the bytes that were put since.
  std::uint64_t clock_ = 0;
  std::uint64_t ripe_age_ = 0;
  std::uint64_t haste_ = 0;  // Taken off the ripe age.
};

}  // namespace npukit::store::disk
