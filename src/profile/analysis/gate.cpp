#include "profile/analysis/gate.h"

#include <fmt/core.h>

#include <numbers>

#include "profile/analysis/statistics.h"

namespace npukit::profile {
namespace {

// One step has no spread to go by, so each of its parts may grow by a fixed share. Among twelve
// recordings of one real job, they differed by up to 1.3%, 9% and 58%.
constexpr double kComputeNoise = 0.02;
constexpr double kIdleNoise = 0.20;
constexpr double kCommunicationNoise = 0.75;
// Calls that are all alike can still differ from one recording to the next.
constexpr double kLeastCommunicationNoise = 0.10;
// An operator must also add this share of all compute time. In those recordings, operators differed
// by up to 13%, but by no more than 0.4% of compute.
constexpr double kOperatorNoise = 0.01;

class Gate {
 public:
  Gate(const Diff& diff, double limit_percent)
      // So that exactly 5% is not over 5% by a rounding error.
      : diff_(diff), limit_(limit_percent / 100 + 1e-11) {}

  Verdict run() {
    if (!diff_.steps.time.before.empty()) judge_step_time();
    judge_compute();
    for (const Change& change : diff_.changes) {
      if (!change.per_task.before.empty()) judge_operator(change);
    }
    return std::move(verdict_);
  }

 private:
  static std::vector<Difference> compare_samples(const Samples& samples, double single_noise) {
    return differences_between(samples.before, samples.after, single_noise);
  }

  [[nodiscard]] bool is_over(const Difference& found) const {
    return found.before > 0 && found.added > limit_ * found.before;
  }

  [[nodiscard]] bool is_real(const Difference& found) const {
    return is_over(found) && found.added > found.noise;
  }

  // `words` says what grew by a percentage.
  template <typename Words>
  void rule_on(const std::vector<Difference>& estimates, const Words& words,
               std::string_view advice = {}) {
    const auto real = std::ranges::find_if(estimates, [&](auto& found) { return is_real(found); });
    if (real != estimates.end()) {
      verdict_.regressions.push_back(words(100 * real->added / real->before));
    } else if (const Difference& mean = estimates.front(); is_over(mean)) {
      verdict_.within_noise.push_back(fmt::format("{}, where noise explains up to {:.1f}%{}",
                                                  words(100 * mean.added / mean.before),
                                                  100 * mean.noise / mean.before, advice));
    }
  }

  [[nodiscard]] const char* part_that_grew_most() const {
    const auto growth = [](const Samples& part) {
      return mean_of(part.after) - mean_of(part.before);
    };
    const double compute = growth(diff_.steps.compute);
    const double communication = growth(diff_.steps.exposed_communication);
    if (growth(diff_.steps.idle) >= std::max(compute, communication)) return "idle time";
    return compute >= communication ? "compute" : "communication";
  }

  void judge_compute() {
    std::vector<Difference> estimates;
    for (const Samples* compute : {&diff_.steps.task_time, &diff_.steps.most_task_time}) {
      std::ranges::copy(compare_samples(*compute, kComputeNoise * mean_of(compute->before)),
                        std::back_inserter(estimates));
    }
    rule_on(estimates,
            [](double percent) { return fmt::format("compute time grew by {:.1f}%", percent); });
  }

  [[nodiscard]] double communication_noise() const {
    if (!diff_.communication_error) return kCommunicationNoise;
    // It is three standard errors of the difference of two recordings.
    return std::clamp(3 * std::numbers::sqrt2 * *diff_.communication_error,
                      kLeastCommunicationNoise, kCommunicationNoise);
  }

  void judge_step_time() {
    const StepSamples& steps = diff_.steps;
    const double own_noise =
        kComputeNoise * mean_of(steps.compute.before) + kIdleNoise * mean_of(steps.idle.before);
    std::vector<Difference> estimates = compare_samples(
        steps.most_time,
        own_noise + communication_noise() * mean_of(steps.exposed_communication.before));
    // The noise of communication must not hide what the rest of the step adds.
    const Difference whole = estimates.front();
    for (const Difference& own : compare_samples(steps.own_time, own_noise)) {
      if (is_real({whole.before, own.added, own.noise}))
        estimates.push_back({whole.before, whole.added, 0});
    }
    const auto words = [&](double percent) {
      return fmt::format("the time of a step grew by {:.1f}%, mostly in {}", percent,
                         part_that_grew_most());
    };
    rule_on(estimates, words,
            diff_.has_steps ? "" : "; mark the steps with --step-end for a finer verdict");
  }

  void judge_operator(const Change& change) {
    const double least =
        kOperatorNoise * diff_.before.time / static_cast<double>(change.before.count);
    std::vector<Difference> estimates = compare_samples(change.per_task, least);
    for (Difference& found : estimates) found.noise = std::max(found.noise, least);
    rule_on(estimates, [&](double percent) {
      const std::string shapes = change.shapes == kUnknown ? "" : " [" + change.shapes + "]";
      return fmt::format("{}{} is {:.1f}% slower", change.name, shapes, percent);
    });
  }

  const Diff& diff_;
  double limit_;
  Verdict verdict_;
};

}  // namespace

Verdict judge(const Diff& diff, double limit_percent) { return Gate(diff, limit_percent).run(); }

}  // namespace npukit::profile
