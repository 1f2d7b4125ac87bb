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

// The mean without the `cut` lowest and highest, and its error as in Yuen's test.
Estimate trimmed_mean(std::vector<double> samples, std::size_t cut) {
  std::ranges::sort(samples);
  const auto skipped = static_cast<std::ptrdiff_t>(cut);
  const std::vector<double> kept(samples.begin() + skipped, samples.end() - skipped);
  for (double& sample : samples) sample = std::clamp(sample, kept.front(), kept.back());
  const double centre = mean_of(samples);
  double squares = 0;
  for (const double sample : samples) squares += (sample - centre) * (sample - centre);
  const auto count = static_cast<double>(kept.size());
  return {mean_of(kept), count > 1 ? squares / (count * (count - 1)) : 0, count - 1};
}

// Three standard errors, and more where few samples make the error itself uncertain.
double noise_of(double variance, double freedom) {
  return 3 * (1 + 1 / freedom) * std::sqrt(variance);
}

Difference between(const Estimate& before, const Estimate& after) {
  return {before.value, after.value - before.value,
          noise_of(before.variance + after.variance, before.freedom + after.freedom)};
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
  if (before.size() == 1 || after.size() == 1) {
    // The one sample may lie as far out as any of the other set's.
    const auto count = static_cast<double>(std::max(before.size(), after.size()));
    const double deviation = std::sqrt((first.variance + second.variance) * count);
    return {{first.value, second.value - first.value, std::max(single_noise, 3 * deviation)}};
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
  return found;
}

}  // namespace npukit::profile
