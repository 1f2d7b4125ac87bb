#include "store/cache/walk.h"

#include "store/core/fan_out.h"
#include "store/tiers/pool/reading.h"

namespace npukit::store {
namespace {

// A read must end within two seconds.
constexpr int kMaxSilentRounds = 2;
// A source that refuses the connection fails faster than this, and does not count as silent.
constexpr std::chrono::milliseconds kMinSilence{100};
constexpr std::uint64_t kMaxRestoreStepBytes = 64 * kMiB;

}  // namespace

void count_misses(const Pool& pool, std::uint64_t keys) {
  if (keys == 0) return;
  pool.index.header.misses.fetch_add(keys, std::memory_order_relaxed);
  pool.metrics.count_misses(keys);
}

KeyState reason_for_miss(const Cache& cache, std::string_view key, std::uint32_t index,
                         const Locations& where) {
  KeyState state = explain_in_pool(cache.pool, cache.space, key);
  const auto is_down = [](const Location& copy) { return copy.source->is_down(); };
  if (!where.complete || std::ranges::binary_search(where.unreachable, index) ||
      std::ranges::any_of(where.of(index), is_down)) {
    merge_state(state, KeyState::Unreachable);
  }
  if (state == KeyState::Unknown && cache.pool.control.has(ControlBlock::kEverHadPeers))
    note_unexplained(cache.pool, cache.space, key);
  return state;
}

void Attempts::choose_next(std::uint32_t key, std::optional<std::uint64_t> size) {
  for (const Location& copy : where_.of(key).subspan(tried_[key])) {
    ++tried_[key];
    if (copy.source->is_down() || copy.info.size != size.value_or(copy.info.size)) continue;
    sizes_[key] = copy.info.size;
    chosen_.push_back(&copy);
    return;
  }
}

bool Attempts::run_round(const Attempt& attempt) {
  const std::vector<const Location*> round = std::exchange(chosen_, {});
  FanOut<Source> sources;
  for (const Location* const copy : round) sources.add(*copy->source, copy->key);
  const Deadline start = Clock::now();
  sources.run([&](Source& source, Indices indices) {
    const auto is_here = [&](const Location* copy) { return copy->source == &source; };
    attempt(*(*std::ranges::find_if(round, is_here))->tier, source, indices);
  });
  round_was_slow_ = Clock::now() - start > kMinSilence;
  return !round.empty();
}

void Attempts::note_unreachable() {
  if (std::exchange(round_was_slow_, false)) ++silent_rounds_;
}

bool Attempts::is_out_of_time() const { return silent_rounds_ >= kMaxSilentRounds; }

void Attempts::restore_in_steps(Cache& cache, Tier& tier, Keys keys, Indices indices,
                                const std::function<void(Indices)>& read) const {
  const std::uint64_t quota = cache.space.record->quota_bytes.get();
  const std::uint64_t usable =
      std::min(cache.pool.index.capacity(), quota != 0 ? quota : UINT64_MAX);
  const std::uint64_t step_bytes = std::min(kMaxRestoreStepBytes, usable / 4);
  const auto next_step = [&] {
    std::size_t count = 0;
    for (std::uint64_t bytes = 0; count < indices.size(); ++count) {
      bytes += sizes_[indices[count]];
      if (count > 0 && bytes > step_bytes) break;
    }
    return std::exchange(indices, indices.subspan(count)).first(count);
  };
  const auto restore = [&](Indices step) {
    const Statuses moved = tier.move(pick(keys, step), TierKind::Memory);
    return moved.empty() || moved.front() || !is_unreachable(moved.front().error());
  };

  Indices step = next_step();
  for (bool has_answered = restore(step); has_answered && !step.empty();) {
    const Indices upcoming = next_step();
    std::vector<Result<Pinned>> pins;
    std::optional<BackgroundTask<bool>> restoring;
    if (!upcoming.empty()) {
      // The next step must not evict this one before it has been read.
      pins =
          pin_values(cache.pool, cache.space, pick(keys, step), Purpose::Internal, PinKind::Brief);
      restoring.emplace([&] { return restore(upcoming); });
    }
    read(step);
    pins.clear();
    has_answered = restoring && restoring->get();
    step = upcoming;
  }
}

}  // namespace npukit::store
