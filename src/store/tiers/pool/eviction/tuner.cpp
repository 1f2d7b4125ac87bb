#include "store/tiers/pool/eviction/tuner.h"

#include <algorithm>

namespace npukit::store {
namespace {

constexpr std::uint64_t kUsesPerRound = 512;
// Counts fade over this many uses per live key. Small pools need longer to gather enough.
constexpr std::uint64_t kMemoryPerKey = 16;
constexpr std::uint64_t kMinMemory = 64 * kUsesPerRound;

constexpr std::uint32_t kMaxBonus = kLevels - 1;
constexpr std::uint32_t kBonusStep = 2;
// A change throws away what the old bonuses had kept, so it must promise this many times the hits.
constexpr double kMinGain = 1.003;
// New tails count as dead when other new keys are reused this many times as often.
constexpr double kDeadRatio = 8;

// Sets one class's bonus, and pushes the others as far as it takes to keep them in order.
Tuner::Bonuses with_bonus(Tuner::Bonuses bonuses, std::uint32_t reuse_class, std::uint32_t bonus) {
  for (std::uint32_t c = 1; c < kClasses; ++c) {
    if (c <= reuse_class) bonuses[c] = std::min(bonuses[c], bonus);
    if (c >= reuse_class) bonuses[c] = std::max(bonuses[c], bonus);
  }
  return bonuses;
}

}  // namespace

void Tuner::count_reuse(std::uint32_t reuse_class, std::uint32_t level) {
  if (level < kLevels) cells_[reuse_class][level].reuses += 1;
}

void Tuner::advance(const RecencyStack& stack, std::uint64_t live_keys, std::uint64_t capacity) {
  if (++uses_ % kUsesPerRound != 0) return;
  sample(stack, capacity);
  reconsider(1 + uses_ / kUsesPerRound % (kClasses - 1));
  fade(live_keys);
}

bool Tuner::valid() const {
  // No sum outgrows the tuner's memory, and NaN fails too.
  const auto plausible = [](double sum) { return sum >= 0 && sum < 1e15; };
  for (const auto& levels : cells_) {
    for (const Cell& cell : levels) {
      if (!plausible(cell.reuses) || !plausible(cell.space)) return false;
    }
  }
  return plausible(rounds_) && bonuses_.front() == 0 && bonuses_.back() <= kMaxBonus &&
         std::ranges::is_sorted(bonuses_);
}

void Tuner::sample(const RecencyStack& stack, std::uint64_t capacity) {
  rounds_ += 1;
  const double share = 1 / static_cast<double>(std::max<std::uint64_t>(capacity, 1));
  for (const Band& band : stack.bands()) {
    for (std::uint32_t c = 0; c < kClasses; ++c) {
      cells_[c][band.level].space += static_cast<double>(band.weight[c]) * share;
    }
  }
}

void Tuner::fade(std::uint64_t live_keys) {
  const auto memory = static_cast<double>(std::max(live_keys * kMemoryPerKey, kMinMemory));
  const double remainder = 1 - static_cast<double>(kUsesPerRound) / memory;
  // Tiny sums are flushed to zero, because denormal numbers are slow.
  const auto faded = [&](double sum) { return sum > 1e-12 ? sum * remainder : 0; };
  rounds_ = faded(rounds_);
  for (auto& levels : cells_) {
    for (Cell& cell : levels) cell = {.reuses = faded(cell.reuses), .space = faded(cell.space)};
  }
}

void Tuner::reconsider(std::uint32_t reuse_class) {
  const bool split_new_keys = new_tails_are_dead();
  if (!split_new_keys) bonuses_[kNewClass] = 0;

  const Bonuses current = bonuses_;
  double hits = predict(current);
  double to_beat = hits * kMinGain;
  for (std::uint32_t bonus = 0; bonus <= kMaxBonus; bonus += kBonusStep) {
    Bonuses trial = with_bonus(current, reuse_class, bonus);
    if (!split_new_keys) trial[kNewClass] = 0;
    if (const double trial_hits = predict(trial); trial_hits > to_beat) {
      to_beat = hits = trial_hits;
      bonuses_ = trial;
    }
  }
  if (hits <= predict({}) * kMinGain) bonuses_ = {};
}

// The last block of a put is often partial, or holds the question, and is never seen again. But
// where prompts are put in chunks it is the middle of a prefix, and to evict it leaves a gap that
// costs more than predict() can see. So it is singled out only on strong evidence.
bool Tuner::new_tails_are_dead() const {
  const auto total = [&](std::uint32_t reuse_class) {
    Cell sum{};
    for (const Cell& cell : cells_[reuse_class]) {
      sum = {.reuses = sum.reuses + cell.reuses, .space = sum.space + cell.space};
    }
    return sum;
  };
  const Cell tails = total(kNewTailClass);
  const Cell others = total(kNewClass);
  return (tails.reuses + 1) * others.space * kDeadRatio < others.reuses * tails.space;
}

// Fills the pool with cells in the reverse of the order in which Policy::victim() empties it.
double Tuner::predict(const Bonuses& bonuses) const {
  double hits = 0;
  double space = rounds_;
  for (const auto& levels : cells_) {
    hits += levels[0].reuses;
    space -= levels[0].space;
  }
  const int max_bonus = static_cast<int>(bonuses.back());
  for (int claim = max_bonus - 1; claim > -static_cast<int>(kLevels); --claim) {
    for (std::uint32_t c = 0; c < kClasses; ++c) {
      const int level = static_cast<int>(bonuses[c]) - claim;
      if (level <= 0 || level >= static_cast<int>(kLevels)) continue;
      const Cell& cell = cells_[c][level];
      if (cell.space > space) return space > 0 ? hits + cell.reuses * space / cell.space : hits;
      hits += cell.reuses;
      space -= cell.space;
    }
  }
  return hits;
}

}  // namespace npukit::store
