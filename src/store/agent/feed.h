// Tells an agent which values have come into the pool's memory, and which have left it.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <string>
#include <vector>

#include "store/pool/index.h"
#include "store/tier/digest.h"

namespace npukit::store {

struct Movement {
  Digest digest;
  std::uint64_t serial = 0;
  std::uint64_t size = 0;
  std::string key;  // Empty for a value that has left.
};

// Writers only note which entries changed. The feed compares those with what it last reported, so
// if notes are lost, to a full ring or a writer's death, comparing all entries sets it right.
class Feed {
 public:
  // A key's old value may be reported gone after its new one has come.
  using Report = std::function<void(std::span<Movement>)>;

  // Needs the writer lock. The first catch_up() reports everything that the pool holds.
  Feed(Index& index, Report report);
  Feed(const Feed&) = delete;
  Feed& operator=(const Feed&) = delete;
  ~Feed();

  // Thread-safe. Gives the number of the pool's changes that have now been reported.
  std::uint64_t catch_up();
  // Values that were put and evicted between two looks, and so were never reported. An estimate.
  [[nodiscard]] std::uint64_t overlooked() const { return overlooked_.load(); }

 private:
  struct Reported {
    Digest digest;
    EntryStamp stamp{};  // Not live: nothing.
  };

  void compare(EntryId id);
  void flush();
  void count_overlooked(std::uint64_t puts);

  Index& index_;
  const Report report_;
  std::mutex mutex_;
  std::optional<std::uint64_t> recoveries_;
  std::uint64_t position_ = 0;
  std::vector<Reported> reported_;  // By half the entry's id, since each takes two lines or more.
  std::vector<Movement> movements_;
  std::uint64_t known_puts_;  // How many of the pool's puts are reported, or known to be gone.
  std::uint64_t evictions_;   // The pool's count before the last look.
  std::atomic<std::uint64_t> overlooked_{0};
};

}  // namespace npukit::store
