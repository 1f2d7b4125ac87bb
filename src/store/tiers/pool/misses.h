// These count look-ups, and say why keys are misses.
#pragma once

#include "store/tiers/pool/pool.h"

namespace npukit::store {

// It knows only what has happened in this pool's memory.
KeyState explain_in_pool(const Pool& pool, const Namespace& space, std::string_view key);
std::array<std::uint64_t, kKeyStates> recent_misses(const Pool& pool,
                                                    const NamespaceRecord& record);

// These keep a sample of the missed keys that this pool knows nothing of. Clients that race garble
// one, which then stays unknown.
void note_unexplained(const Pool& pool, const Namespace& space, std::string_view key);
std::vector<std::string> unexplained_keys(const Pool& pool, const Namespace& space);

// Counts for one client and one namespace. It is thread-safe.
class LookUpCounter {
 public:
  LookUpCounter(const Pool& pool, const Namespace& space)
      : pool_(pool),
        space_(space),
        shard_(space.record->look_ups[pool.attachment->client() % space.record->look_ups.size()]) {}

  void count(std::uint64_t hits, std::uint64_t misses) const {
    if (hits != 0) shard_.hits.fetch_add(hits, kRelaxed);
    if (misses != 0) shard_.misses.fetch_add(misses, kRelaxed);
  }

  // Counts the reasons of that many misses. Explaining one costs more than its look-up did, so
  // under load only some are explained, and each stands for several. explain(n) gives the reason
  // of the nth miss, and is called with rising numbers.
  template <typename Explain>
  void count_reasons(std::uint64_t misses, Explain explain) {
    std::uint64_t next = to_skip_.load(kRelaxed);
    while (next < misses) next += note(explain(next));
    to_skip_.store(next - misses, kRelaxed);
  }

 private:
  // Returns the distance to the next miss that is to be explained.
  std::uint64_t note(KeyState reason);

  const Pool& pool_;
  const Namespace space_;
  NamespaceRecord::LookUps& shard_;
  // Threads that race for these only blur the sample.
  std::atomic<std::uint64_t> to_skip_{0};
  std::atomic<WallTime> busy_until_{0};
};

}  // namespace npukit::store
