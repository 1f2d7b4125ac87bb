#include "store/tiers/pool/writer_lock.h"

#include "base/errors.h"
#include "base/interruption.h"
#include "base/ordering.h"
#include "base/thread.h"
#include "store/core/clock.h"
#include "store/core/short_waits.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/futex.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kHasWaiters = 1U << 31;
constexpr int kSpins = 200;
// Nobody wakes a waiter when the owner dies, so this is how long a death can go unnoticed.
constexpr std::chrono::milliseconds kProbeInterval{5};

bool try_replace(std::atomic<std::uint32_t>& word, std::uint32_t from, std::uint32_t to) {
  return word.compare_exchange_strong(from, to, std::memory_order_acquire,
                                      std::memory_order_relaxed);
}

}  // namespace

Status lock_writers(Attachment& attachment, std::chrono::milliseconds timeout) {
  IndexHeader& header = attachment.index().header;
  std::atomic<std::uint32_t>& word = header.writer_lock;
  for (int spin = 0; spin < kSpins; ++spin, cpu_relax()) {
    if (word.load(std::memory_order_relaxed) == 0 && try_replace(word, 0, attachment.client())) {
      return {};
    }
  }

  // Others may be asleep too, so from here on whoever gets the lock must wake one later.
  const std::uint32_t mine = attachment.client() | kHasWaiters;
  timeout = ShortWaits::limit(timeout);
  const auto start = Clock::now();
  for (;;) {
    const std::uint32_t seen = word.load(std::memory_order_relaxed);
    const ClientId owner = seen & ~kHasWaiters;
    if (seen == 0 || !attachment.is_alive(owner)) {
      if (!try_replace(word, seen, mine)) continue;
      crash_point("lock: taken after waiting");
      if (seen != 0) header.needs_recovery.store(1, std::memory_order_relaxed);
      return {};
    }
    // Once one short wait has run out, the next ones do not begin behind the same holder.
    const bool is_known_stuck = ShortWaits::are_on() && header.stuck_writer.load(kRelaxed) == owner;
    if (is_known_stuck || Clock::now() - start >= timeout) {
      if (timeout >= ShortWaits::kLimit) header.stuck_writer.store(owner, kRelaxed);
      return fail(ErrorCode::Timeout,
                  "waited {} ms for the writer lock of pool '{}': client {} holds it and is alive, "
                  "so it may be stopped (SIGSTOP, a debugger or a frozen container)",
                  timeout.count(), attachment.name(), owner % kMaxClients);
    }
    NPUKIT_TRY(InterruptScope::check());
    if (seen == (owner | kHasWaiters) || try_replace(word, seen, owner | kHasWaiters)) {
      futex_wait(word, owner | kHasWaiters, kProbeInterval);
    }
  }
}

void unlock_writers(IndexHeader& header) {
  if (header.stuck_writer.load(kRelaxed) != 0) header.stuck_writer.store(0, kRelaxed);
  if ((header.writer_lock.exchange(0, std::memory_order_release) & kHasWaiters) != 0) {
    crash_point("lock: released, not woken");
    futex_wake(header.writer_lock, 1);
  }
}

}  // namespace npukit::store
