#include "store/tiers/pool/eviction/return_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace npukit::store {
namespace {

// Counts fade over this many bands.
constexpr double kMemory = 2048;
// Tails count as dead when other new keys return this many times as often.
constexpr double kDeadRatio = 8;

// An estimate starts from a broader one, which counts as this many samples, or for a row, returns.
constexpr double kColumnPrior = 4;
constexpr double kRowPrior = 2;
constexpr double kClassPrior = 128;
// Samples count this much for the levels and columns next to their own.
constexpr double kNeighbourShare = 0.5;

constexpr auto kLevelEnds = [] {
  constexpr double kCubeRootOfTwo = 1.2599210498948732;
  std::array<double, kLevels> ends{1.0 / 16};
  for (std::uint32_t level = 1; level < kLevels; ++level) {
    ends[level] = ends[level - 1] * kCubeRootOfTwo;
  }
  return ends;
}();

struct Rate {
  double returns = 0;
  double samples = 0;

  void add(Rate other, double share = 1) {
    returns += other.returns * share;
    samples += other.samples * share;
  }
  [[nodiscard]] double estimate(double prior, double prior_samples) const {
    return (returns + prior * prior_samples) / (samples + prior_samples);
  }
};

// Index 0 has no neighbours: that level is no return, and that column is no pace.
template <typename RateAt>
Rate with_neighbours(std::uint32_t index, std::uint32_t size, RateAt rate_at) {
  Rate sum = rate_at(index);
  if (index > 1) sum.add(rate_at(index - 1), kNeighbourShare);
  if (index > 0 && index + 1 < size) sum.add(rate_at(index + 1), kNeighbourShare);
  return sum;
}

}  // namespace

double level_end(std::uint32_t level) { return kLevelEnds[level]; }

Usage ReturnModel::admit(Usage prefix, bool ends_batch) {
  const auto& [none, fresh, extensions, tails] = new_keys_;
  Usage usage{.pace = prefix.pace, .origin = prefix.pace != 0 ? Origin::Extension : Origin::Fresh};
  // An agent's new blocks come back with their prefix, but a question about a document does not.
  if (prefix.pace != 0 && 2 * extensions.returned > extensions.put) usage.grade = prefix.grade;
  if (ends_batch) {
    // The last block is often partial, and never seen again. But where prompts are put in chunks it
    // is in mid-prefix, and to evict it leaves a gap. So it is singled out only on strong evidence.
    usage.origin = Origin::Tail;
    if ((tails.returned + 1) * (fresh.put + extensions.put) * kDeadRatio <
        (fresh.returned + extensions.returned) * tails.put) {
      usage.grade = Usage::kDeadTail;
    }
  }
  new_keys_[static_cast<std::size_t>(usage.origin)].put += 1;
  return usage;
}

void ReturnModel::count_return(Usage usage, std::uint32_t level, std::uint64_t weight) {
  if (level == kLevels) return;
  returned_[level][usage.class_index()] += static_cast<double>(weight);
  if (level != 0) new_keys_[static_cast<std::size_t>(usage.origin)].returned += 1;
}

void ReturnModel::count_absent(std::uint32_t level, const ClassWeights& weights) {
  for (std::uint32_t c = 0; c < kClasses; ++c) absent_[level][c] += static_cast<double>(weights[c]);
}

void ReturnModel::count_band(const ClassWeights& weights) {
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    bands_[c] += weights[c] != 0 ? 1 : 0;
    band_weight_[c] += static_cast<double>(weights[c]);
  }
  ++unfaded_bands_;
}

void ReturnModel::update() {
  // The keys of a prefix return together, so a class's keys in one band are one sample.
  ByClass samples_per_weight{};
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    samples_per_weight[c] = bands_[c] / (band_weight_[c] + 1);
  }
  std::array<ByClass, kLevels> chances{};
  for (std::uint32_t level = 0; level < kLevels; ++level) {
    chances[level] = chances_at(level, samples_per_weight);
  }
  for (std::uint32_t c = 0; c < kClasses; ++c) appraise(c, chances);
  was_updated_ = 1;
  fade();
}

// Most classes have few samples, so each leans on its column's chance, times its row's factor.
ReturnModel::ByClass ReturnModel::chances_at(std::uint32_t level,
                                             const ByClass& samples_per_weight) const {
  std::array<Rate, kClasses> classes{};
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    const auto rate_at = [&](std::uint32_t at) {
      return Rate{returned_[at][c], returned_[at][c] + absent_[at][c]};
    };
    classes[c].add(with_neighbours(level, kLevels, rate_at), samples_per_weight[c]);
  }
  Rate all;
  std::array<Rate, kColumns> columns{};
  for (std::uint32_t c = 0; c < kDeadTailClass; ++c) {
    all.add(classes[c]);
    columns[c % kColumns].add(classes[c]);
  }
  std::array<double, kColumns> column_chances{};
  for (std::uint32_t column = 0; column < kColumns; ++column) {
    const Rate rate = with_neighbours(column, kColumns, [&](auto at) { return columns[at]; });
    column_chances[column] = rate.estimate(all.estimate(0, 1), kColumnPrior);
  }

  ByClass chances{};
  for (std::uint32_t first = 0; first < kDeadTailClass; first += kColumns) {
    Rate row;  // It has the returns that there were, over those that the columns predict.
    for (std::uint32_t column = 0; column < kColumns; ++column) {
      const Rate& rate = classes[first + column];
      row.add({rate.returns, rate.samples * column_chances[column]});
    }
    const double factor = row.estimate(1, kRowPrior);
    for (std::uint32_t column = 0; column < kColumns; ++column) {
      const double prior = std::min(factor * column_chances[column], 1.0);
      chances[first + column] = classes[first + column].estimate(prior, kClassPrior);
    }
  }
  chances[kDeadTailClass] = classes[kDeadTailClass].estimate(0, 1);
  return chances;
}

// Works from the oldest level back. A level is joined to those after it while they are worth more,
// because a key must be kept through it to get there.
void ReturnModel::appraise(std::uint32_t class_index, const std::array<ByClass, kLevels>& chances) {
  struct Stay {
    double hits;  // Both are for one key that is there at the start of the stay.
    double time;
  };
  std::array<Stay, kLevels> later{};
  std::size_t count = 0;
  for (std::uint32_t level = kLevels; level-- > 0;) {
    const double chance = chances[level][class_index];
    const double length = kLevelEnds[level] - (level == 0 ? 0 : kLevelEnds[level - 1]);
    Stay stay{.hits = chance, .time = length * (1 - chance / 2)};
    while (count != 0 && later[count - 1].hits * stay.time > stay.hits * later[count - 1].time) {
      const Stay next = later[--count];
      const double remaining = std::max(1 - stay.hits, 0.0);
      stay = {.hits = stay.hits + remaining * next.hits, .time = stay.time + remaining * next.time};
    }
    later[count++] = stay;
    worth_[level][class_index] = static_cast<float>(stay.hits / stay.time);
  }
}

void ReturnModel::fade() {
  const double remainder =
      std::exp(-static_cast<double>(std::exchange(unfaded_bands_, 0)) / kMemory);
  // Tiny sums are flushed to zero, because denormal numbers are slow.
  const auto fade_sum = [&](double& sum) { sum = sum > 1e-12 ? sum * remainder : 0; };
  const auto fade_all = [&](ByClass& sums) { std::ranges::for_each(sums, fade_sum); };
  std::ranges::for_each(returned_, fade_all);
  std::ranges::for_each(absent_, fade_all);
  fade_all(bands_);
  fade_all(band_weight_);
  for (NewKeys& keys : new_keys_) {
    fade_sum(keys.put);
    fade_sum(keys.returned);
  }
}

bool ReturnModel::valid() const {
  // No sum outgrows the model's memory, and NaN fails too.
  const auto plausible = [](double sum) { return sum >= 0 && sum < 1e18; };
  const auto all_plausible = [&](const auto& sums) { return std::ranges::all_of(sums, plausible); };
  return std::ranges::all_of(returned_, all_plausible) &&
         std::ranges::all_of(absent_, all_plausible) &&
         std::ranges::all_of(worth_, all_plausible) && all_plausible(bands_) &&
         all_plausible(band_weight_) && std::ranges::all_of(new_keys_, [&](NewKeys keys) {
           return plausible(keys.put) && plausible(keys.returned);
         });
}

}  // namespace npukit::store
