#include "store/tiers/pool/reserving.h"

#include <numeric>
#include <ranges>
#include <thread>
#include <utility>

#include "base/interruption.h"
#include "base/log.h"
#include "store/core/clock.h"
#include "store/core/short_waits.h"
#include "store/tiers/pool/evictor.h"
#include "store/tiers/pool/lending.h"
#include "store/tiers/pool/reading.h"

namespace npukit::store {
namespace {

// Reads end by themselves, soon. One that takes longer than this is treated like a view.
constexpr std::chrono::milliseconds kReaderTimeout{500};

Space space_wanted(const PendingPut& put) {
  return put.stage == PendingPut::Stage::Wanted ? Space::for_value(put.size) : Space{};
}

// It needs the lock, and spares a stored key a second look-up.
Found find_again(IndexWriter& writer, const Pool& pool, const PendingPut& put,
                 WallTime dead_until) {
  const Found found =
      put.found && survived(pool, put.found) ? put.found : pool.index.keys.find(put.key);
  return found && !writer.retire_if_dead(found.id, dead_until) ? found : Found{};
}

// It needs the lock. A removal that came while the value was being read from disk must win. With
// no disk, removals stay due for the first one that comes.
bool may_be_removed(const Pool& pool, const PendingPut& put, WallTime dead_until) {
  if (put.put_at == 0) return false;
  return put.put_at <= dead_until ||
         (pool.control.has(ControlBlock::kRestores) && pool.index.agent_records.has_due_removals());
}

class Reserver {
 public:
  using Take = std::function<Status(std::span<PendingPut>)>;

  Reserver(Pool& pool, const Namespace& space, const Take& take)
      : pool_(pool), index_(pool.index), space_(space), take_(take) {}

  void run(std::span<PendingPut> puts) {
    while (!puts.empty()) {
      const auto window = puts.last(std::min(puts.size(), kStepKeys));
      const auto done = run_step(window);
      if (!done) {
        for (PendingPut& put : puts) fail_unless_stored(put, done.error());
        return;
      }
      puts = puts.first(puts.size() - *done);
    }
  }

 private:
  // Deals with some puts at the window's end, and says how many. It may be none, after a pause.
  Result<std::size_t> run_step(std::span<PendingPut> window) {
    if (!look_up(window)) {
      // Making the keys recent is not worth a wait.
      if (auto writer = IndexWriter::lock(*pool_.attachment, {})) {
        writer->report_reads_to_policy();
        refresh_present(*writer, window);
      }
      return window.size();
    }
    const Abandoner abandoner{index_, window};
    NPUKIT_ASSIGN(const auto step, reserve(window));
    if (index_is_capped_ && !pool_.warned_of_memory.exchange(true)) {
      log(LogLevel::Warning,
          "memory is too short for the index of pool '{}' to grow, so new keys evict old ones",
          pool_.attachment->name());
    }
    if (step.empty()) {
      NPUKIT_TRY(InterruptScope::check());
      wait_for_space(window);
      return 0;
    }
    waiting_since_ns_ = 0;
    NPUKIT_TRY(take_(step));
    index_.promote_growth();
    return step.size();
  }

  // Leaves whatever is still reserved for the next sweep. That needs no lock.
  struct Abandoner {
    Index& index;
    std::span<PendingPut> puts;
    ~Abandoner() {
      for (const PendingPut& put : puts) {
        if (put.stage != PendingPut::Stage::Reserved) continue;
        index.entries.set_state(put.entry, EntryState::Abandoned);
      }
    }
  };

  void fail_unless_stored(PendingPut& put, const Error& error) {
    if (put.stage != PendingPut::Stage::Ended && !index_.find(space_, put.key))
      put.fail_with(error);
  }

  // Tells whether there is anything to write.
  bool look_up(std::span<PendingPut> puts) {
    constexpr std::size_t kLookAhead = 8;
    bool any = false;
    for (std::size_t i = 0; i < puts.size(); ++i) {
      if (i + kLookAhead < puts.size()) index_.keys.prefetch(puts[i + kLookAhead].key.hash);
      if (puts[i].stage == PendingPut::Stage::Ended) continue;
      puts[i].found = index_.find(space_, puts[i].key);
      puts[i].stage = puts[i].found ? PendingPut::Stage::Present : PendingPut::Stage::Wanted;
      any = any || puts[i].stage == PendingPut::Stage::Wanted;
    }
    return any;
  }

  Result<std::span<PendingPut>> reserve(std::span<PendingPut> window) {
    NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool_.attachment, pool_.timeout));
    writer.report_reads_to_policy();
    Evictor evictor(writer, space_.record);
    Space need =
        std::transform_reduce(window.begin(), window.end(), Space{}, std::plus{}, space_wanted);
    forecast_.reset();
    index_is_capped_ = evictor.index_is_capped();
    is_yielding_ = evictor.must_yield(waiting_since_ns_);
    if (is_yielding_) return window.last(0);
    if (!evictor.has_space_for(need)) {
      forecast_ = evictor.shortage(need);
      if (forecast_) need = admit(window);
      if (const PendingPut& first = window.front(); first.stage == PendingPut::Stage::Wanted) {
        writer.policy_at(space_.record->policy)
            .expect(first.key.hash, window.size(), need.bytes, first.position);
      }
      if (need.objects != 0) refresh_present(writer, window);
      evictor.evict_for(need);
    }

    std::size_t count = 0;
    for (PendingPut& put : window | std::views::reverse) {
      if (put.stage == PendingPut::Stage::Wanted) {
        if (!evictor.free().holds(space_wanted(put))) break;
        put.entry = writer.reserve(space_, put.key, put.size, pool_.numa_node);
        put.stage = PendingPut::Stage::Reserved;
      }
      ++count;
    }
    const bool waits_for_writers =
        count == 0 && forecast_ && forecast_->after_writers.holds(space_wanted(window.back()));
    evictor.set_waiting(waits_for_writers ? waiting_since_ns_ : 0);
    return window.last(count);
  }

  // Fails the puts that can never fit, and adds up those at the end that can now.
  Space admit(std::span<PendingPut> window) {
    Space admitted;
    bool full = false;
    for (PendingPut& put : window | std::views::reverse) {
      if (!forecast_->after_readers.holds(space_wanted(put))) put.fail_with(no_space(put));
      full = full || !forecast_->by_evicting.holds(admitted + space_wanted(put));
      if (!full) admitted = admitted + space_wanted(put);
    }
    return admitted;
  }

  [[nodiscard]] Error no_space(const PendingPut& put) const {
    const std::string& name = pool_.attachment->name();
    const std::uint64_t capacity = index_.capacity();
    if (capacity == 0) {
      return fail(ErrorCode::NoSpace, "pool '{}' has no memory: no client has lent it any yet",
                  name)
          .value();
    }
    if (put.size > capacity) {
      return fail(ErrorCode::NoSpace, "a value of {} is larger than pool '{}', which has {}",
                  format_size(put.size), name, format_size(capacity))
          .value();
    }
    const std::uint64_t quota = space_.record->quota_bytes.get();
    const bool is_quota = quota != 0 && quota < capacity;
    if (is_quota && space_for(put.size) > quota) {
      return fail(ErrorCode::NoSpace,
                  "a value of {} is larger than its namespace's quota, which is {}",
                  format_size(put.size), format_size(quota))
          .value();
    }
    const std::uint64_t limit = is_quota ? quota : capacity;
    return fail(ErrorCode::NoSpace,
                "no space for a value of {} in {}pool '{}': {} of its {} are pinned by readers or "
                "drafts{}",
                format_size(put.size), is_quota ? "its namespace's quota in " : "", name,
                format_size(limit - std::min(limit, forecast_->after_writers.bytes)),
                format_size(limit),
                index_.namespaces.retained_space.get() != 0 ? ", or retained" : "")
        .value();
  }

  // The last put needs space that other clients are using just now.
  void wait_for_space(std::span<PendingPut> window) {
    if (waiting_since_ns_ == 0) {
      waiting_since_ns_ = now_ns();
      revoked_after_ = std::chrono::milliseconds(-1);
    }
    const std::chrono::nanoseconds waited(now_ns() - waiting_since_ns_);
    const std::chrono::milliseconds timeout = ShortWaits::limit(pool_.timeout);
    // The agent may be stopped within a copy. The put gets another try after each revocation.
    if (revoked_after_ < timeout && waited >= std::min(revoked_after_ + kReaderTimeout, timeout)) {
      index_.pins.revoke();
      revoked_after_ = std::chrono::floor<std::chrono::milliseconds>(waited);
      return;
    }
    const bool readers_overdue = forecast_ && waited >= std::min(kReaderTimeout, timeout);
    const auto gave_up = [&](PendingPut& put) {
      if (readers_overdue && !forecast_->after_writers.holds(space_wanted(put))) {
        put.fail_with(no_space(put));
      } else if (waited >= timeout && put.stage == PendingPut::Stage::Wanted) {
        put.fail_with(fail(ErrorCode::Timeout,
                           "waited {} ms for space in pool '{}': another writer or the agent is "
                           "using it, and may be stopped",
                           timeout.count(), pool_.attachment->name())
                          .value());
      }
      return put.stage == PendingPut::Stage::Ended;
    };
    if (is_yielding_ || !gave_up(window.back())) {
      std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(
          waited / 4, std::chrono::microseconds{20}, std::chrono::milliseconds{1}));
      return;
    }
    // The rest have waited just as long. Those that fit now still get their turn.
    for (PendingPut& put : window) {
      if (forecast_ && !forecast_->by_evicting.holds(space_wanted(put))) gave_up(put);
    }
  }

  // Makes the keys that are there already recent, so that a batch does not evict its own.
  void refresh_present(IndexWriter& writer, std::span<const PendingPut> puts) {
    std::vector<Policy::Put> present;
    const WallTime dead_until = space_.record->dead_until(pool_.clock);
    for (const PendingPut& put : puts) {
      if (put.stage != PendingPut::Stage::Present) continue;
      const Found found = find_again(writer, pool_, put, dead_until);
      if (found) present.push_back({writer.use_of(found.id), true});
    }
    writer.report_stored(std::move(present));
  }

  Pool& pool_;
  Index& index_;
  const Namespace& space_;
  const Take& take_;
  std::optional<SpaceForecast> forecast_;  // It is set if the last step was short of space.
  std::uint64_t waiting_since_ns_ = 0;
  std::chrono::milliseconds revoked_after_{};  // It is negative until this wait has revoked pins.
  bool is_yielding_ = false;
  bool index_is_capped_ = false;
};

}  // namespace

Status check_value_size(std::uint64_t size) {
  if (size <= kMaxPoolBytes) return {};
  return fail(ErrorCode::NoSpace, "a value of {} is larger than any pool", format_size(size));
}

void reserve_in_steps(Pool& pool, const Namespace& space, std::span<PendingPut> puts,
                      const std::function<Status(std::span<PendingPut>)>& take) {
  Reserver(pool, space, take).run(puts);
}

Status publish(Pool& pool, const Namespace& space, std::span<PendingPut> puts) {
  std::vector<Policy::Put> stored;
  stored.reserve(puts.size());
  Traffic::Flow published;
  // The copy has pushed these out of the cache, and no other writer should wait for them.
  const Policy& policy =
      pool.index.policy_at(std::atomic_ref(space.record->policy).load(std::memory_order_relaxed));
  for (const PendingPut& put : puts) {
    policy.prefetch_ghost(put.key.hash);
    pool.index.keys.prefetch(put.key.hash);
    pool.index.entries.prefetch(put.entry, 0);
    prefetch_line(&pool.index.meta(put.entry));
  }
  NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  const WallTime dead_until = space.record->dead_until(pool.clock);
  const WallTime now = pool.clock.tick();
  for (PendingPut& put : puts) {
    if (put.stage == PendingPut::Stage::Ended) continue;
    // If two clients wrote the same key, the first to publish wins.
    const Found existing = find_again(writer, pool, put, dead_until);
    if (existing) stored.push_back({writer.use_of(existing.id), true});
    if (std::exchange(put.stage, PendingPut::Stage::Ended) != PendingPut::Stage::Reserved) continue;
    if (existing || !*put.result || may_be_removed(pool, put, dead_until)) {
      writer.discard(put.entry);
    } else {
      writer.publish(put.entry, put.put_at != 0 ? put.put_at : now);
      published = {published.values + 1, published.bytes + put.size};
      stored.push_back({writer.use_of(put.entry), false});
    }
  }
  writer.report_stored(std::move(stored), puts.empty() ? 0 : puts.front().position);
  pool.metrics.count(Flow::Put, published.values, published.bytes);
  return {};
}

}  // namespace npukit::store
