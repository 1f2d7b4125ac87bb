#include "profile/analysis/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace npukit::profile {
namespace {

struct Estimate {
  double value = 0;
  double variance = 0;  // The square of its standard error.
  double freedom = 0;
};

// With fewer samples, their spread is itself mostly chance.
constexpr std::size_t kEnoughSamples = 4;

// The mean without the `low` lowest and the `high` highest, and its error as in Yuen's test.
Estimate band_mean(std::vector<double> samples, std::size_t low, std::size_t high) {
  std::ranges::sort(samples);
  const std::vector<double> kept(samples.begin() + static_cast<std::ptrdiff_t>(low),
                                 samples.end() - static_cast<std::ptrdiff_t>(high));
  for (double& sample : samples) sample = std::clamp(sample, kept.front(), kept.back());
  const double centre = mean_of(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - centre) * (sample - centre);
  const auto count = static_cast<double>(kept.size());
  return {mean_of(kept), count > 1 ? squares / (count * (count - 1)) : 0, count - 1};
}

Estimate trimmed_mean(const std::vector<double>& samples, std::size_t cut) {
  return band_mean(samples, cut, cut);
}

// Three standard errors, and more where few samples make the error itself uncertain.
double noise_of(double variance, double freedom) {
  return 3 * (1 + 1 / freedom) * std::sqrt(variance);
}

Difference between(const Estimate& before, const Estimate& after) {
  return {before.value, after.value - before.value,
          noise_of(before.variance + after.variance, before.freedom + after.freedom)};
}

// The first step is often a warm-up.
std::vector<double> without_first(const std::vector<double>& samples) {
  return {samples.begin() + (samples.size() > 1 ? 1 : 0), samples.end()};
}

// Stalls widen the later set's spread as much as they raise its mean, so this goes by the earlier
// set's spread alone.
Difference by_earlier_spread(const std::vector<double>& all_before,
                             const std::vector<double>& all_after, double single_noise) {
  constexpr double kLoneStallShare = 0.25;
  constexpr double kShareWithoutSpread = 0.5;
  const std::vector<double> before = without_first(all_before);
  const std::vector<double> after = without_first(all_after);
  Estimate first = trimmed_mean(before, 0);
  // A long first step may instead be of a kind that comes again, as a prefill does.
  first.value = std::max(first.value, mean_of(all_before));
  const double second = mean_of(after);
  const auto count = static_cast<double>(after.size());
  // One slow step can be chance, unless it takes much of the whole time.
  double noise = before.size() < kEnoughSamples
                     ? kShareWithoutSpread * first.value
                     : std::min((std::ranges::max(after) - first.value) / count,
                                kLoneStallShare * first.value);
  if (before.size() > 1) {
    const double variance = first.variance * (1 + static_cast<double>(before.size()) / count);
    noise = std::max(noise, 0.0) + noise_of(variance, first.freedom);
  }
  // No spread excuses a doubling.
  return {first.value, second - first.value, std::max(single_noise, std::min(noise, first.value))};
}

// Where steps are of mixed kinds, the shorter half are mostly of one, and so are the longest.
void add_bands(const std::vector<double>& before, const std::vector<double>& after,
               double single_share, std::vector<Difference>& found) {
  constexpr double kMixedRatio = 1.5;
  constexpr double kShareOfFewSamples = 0.15;
  const auto [least, most] = std::ranges::minmax(before);
  if (most < kMixedRatio * least) return;
  const auto add = [&](const auto& band) {
    const Estimate first = band(before);
    const Estimate second = band(after);
    const double count = std::min(first.freedom, second.freedom) + 1;
    if (count < 2) return;
    const double share =
        std::max(single_share, count < double{kEnoughSamples} ? kShareOfFewSamples : 0);
    Difference& difference = found.emplace_back(between(first, second));
    difference.noise = std::max(difference.noise, share * first.value);
  };
  add([](const auto& set) { return band_mean(set, 0, set.size() / 2); });
  add([](const auto& set) { return band_mean(set, set.size() - (set.size() + 3) / 4, 0); });
}

}  // namespace

double mean_of(const std::vector<double>& samples) {
  if (samples.empty()) return 0;
  return std::accumulate(samples.begin(), samples.end(), 0.0) / static_cast<double>(samples.size());
}

double median_of(std::vector<double> samples) {
  if (samples.empty()) return 0;
  std::ranges::sort(samples);
  return (samples[(samples.size() - 1) / 2] + samples[samples.size() / 2]) / 2;
}

double outlier_bound(const std::vector<double>& samples) {
  constexpr double kDeviations = 3 * 1.4826;  // Three standard deviations, for a normal spread.
  constexpr double kMinExcess = 0.2;
  const double median = median_of(samples);
  std::vector<double> deviations = samples;
  for (double& sample : deviations) sample = std::abs(sample - median);
  return median + std::max(kDeviations * median_of(deviations), kMinExcess * median);
}

std::vector<Difference> differences_between(const std::vector<double>& before,
                                            const std::vector<double>& after, double single_noise) {
  const Estimate first = trimmed_mean(before, 0);
  const Estimate second = trimmed_mean(after, 0);
  const Difference stalls = by_earlier_spread(before, after, single_noise);
  if (before.size() == 1 || after.size() == 1) {
    // The one sample may lie as far out as any of the other set's.
    const auto count = static_cast<double>(std::max(before.size(), after.size()));
    const double deviation = std::sqrt((first.variance + second.variance) * count);
    const Difference means{first.value, second.value - first.value,
                           std::max(single_noise, 3 * deviation)};
    return after.size() == 1 ? std::vector{means} : std::vector{means, stalls};
  }
  std::vector<Difference> found{between(first, second)};
  // A few slow steps, such as those of a warm-up, would hide a change in all the others.
  constexpr std::size_t kFifth = 5;
  if (std::max(before.size(), after.size()) >= kFifth) {
    found.push_back(between(trimmed_mean(before, before.size() / kFifth),
                            trimmed_mean(after, after.size() / kFifth)));
  }
  // So would steps that differ by design, as prefill and decode do, unless like meets like.
  const auto is_positive = [](double sample) { return sample > 0; };
  if (before.size() == after.size() && std::ranges::all_of(before, is_positive) &&
      std::ranges::all_of(after, is_positive)) {
    std::vector<double> logs(before.size());
    std::ranges::transform(after, before, logs.begin(),
                           [](double a, double b) { return std::log(a / b); });
    const Estimate ratio = trimmed_mean(logs, 0);
    const double noise = std::min(noise_of(ratio.variance, ratio.freedom), 100.0);
    found.push_back(
        {first.value, first.value * std::expm1(ratio.value), first.value * std::expm1(noise)});
  }
  found.push_back(stalls);
  if (first.value > 0) add_bands(before, after, single_noise / first.value, found);
  return found;
}

}  // namespace npukit::profile
