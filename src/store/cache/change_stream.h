// Tells subscribers which values have come into this host's memory or disk, and which have left.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "store/core/backend.h"
#include "store/core/digest.h"
#include "store/tiers/pool/index/index.h"

namespace npukit::store {

// In memory, a key's old value may be reported gone after its new one has come. Serials tell them
// apart. The disk's events for one key are in order.
struct Event {
  Digest digest;
  CopyInfo copy;
  bool is_present = false;
  std::string key;  // It is the full key, and known only for a value that has come into memory.
};

// The pool's writers record only which entries changed. The stream compares those with what it last
// reported, so a scan recovers the records lost to a full ring or a writer's death.
class ChangeStream {
 public:
  // It may be called from several threads at once, and must not wait for the disk.
  using Subscriber = std::function<void(std::span<const Event>)>;

  explicit ChangeStream(Index& index) : index_(index) {}
  ChangeStream(const ChangeStream&) = delete;
  ChangeStream& operator=(const ChangeStream&) = delete;
  ~ChangeStream();

  // It must come before the first event.
  void subscribe(Subscriber subscriber) { subscribers_.push_back(std::move(subscriber)); }
  // A tier that knows its own changes reports them here.
  void publish(std::span<const Event> events) const;

  // It needs the writer lock. The first catch_up() after it reports everything that the pool holds.
  void watch_pool();
  [[nodiscard]] bool is_watching() const { return is_watching_.load(); }
  // It is thread-safe. Gives the number of the pool's changes that have now been reported.
  std::uint64_t catch_up();
  // Every value that was put by then has been reported, unless it had left the pool again.
  [[nodiscard]] WallTime watched_until() const { return watched_until_.load(); }
  // Estimates the values that were put and evicted between two polls, and never reported.
  [[nodiscard]] std::uint64_t overlooked() const { return overlooked_.load(); }

 private:
  struct Reported {
    Digest digest;
    EntryStamp stamp{};  // Unless it is live, nothing has been reported.
  };

  void compare(EntryId id);
  void flush();
  void count_overlooked(std::uint64_t puts);

  Index& index_;
  std::vector<Subscriber> subscribers_;
  std::atomic<bool> is_watching_{false};
  std::mutex mutex_;
  std::optional<std::uint64_t> recoveries_;
  std::uint64_t position_ = 0;
  std::vector<Reported> reported_;  // The index is id / 2: an entry takes two lines or more.
  std::vector<Event> events_;
  std::uint64_t known_puts_ = 0;  // These puts are reported, or known to be gone.
  std::uint64_t evictions_ = 0;   // It is the pool's count before the last poll.
  std::atomic<std::uint64_t> overlooked_{0};
  std::atomic<WallTime> watched_until_{0};
};

}  // namespace npukit::store
