// A stack's floor at an event is the least that it holds from then on. Temporaries never raise the
// floor, weights and warm-up raise it early, and activations only in the last step. A leak raises
// it all the way through.
#include <algorithm>
#include <bit>

#include "snapshot/analysis/phases.h"

namespace npukit::snapshot {
namespace {

constexpr int kWindows = 8;
constexpr int kWindowsNeeded = 3;
// The first step raises the floor by what it sets up, and the last by what it has not yet freed.
constexpr std::size_t kStepsToShowLeak = 3;
constexpr std::ptrdiff_t kStepsToShowLateLeak = 4;

struct Course {
  std::int64_t live = 0;
  std::int64_t final = 0;
  std::int64_t floor = 0;
  Peak peak;
  EventIndex first_alloc = 0;
  std::vector<EventIndex> rises;  // Newest first.
};

// The layers of one pass raise the floor again and again, but all in one step. What lies between
// two marked steps counts with the earlier one.
std::set<std::ptrdiff_t> steps_with_rises(const Course& course, const Steps& steps) {
  std::set<std::ptrdiff_t> seen;
  for (const EventIndex rise : course.rises)
    seen.insert(std::ranges::upper_bound(steps.spans, rise, {}, &Span::start) -
                steps.spans.begin());
  return seen;
}

// A leak that began late is not spread over the work, but it grows in every one of the last steps.
// The very last may have been cut short before it came to that line.
bool grows_to_the_end(const std::set<std::ptrdiff_t>& rising, const Steps& steps, Lifetime work) {
  std::ptrdiff_t last =
      std::ranges::lower_bound(steps.spans, work.died, {}, &Span::start) - steps.spans.begin();
  if (!rising.contains(last)) --last;
  return last > kStepsToShowLateLeak &&
         std::distance(rising.upper_bound(last - kStepsToShowLateLeak), rising.upper_bound(last)) ==
             kStepsToShowLateLeak;
}

// Work runs from the first free to the last allocation: before is loading, and after is teardown.
Lifetime working_span(const History& history, EventIndex end) {
  Lifetime span{kAfterTrace, 0};
  for (const BlockLife& block : history.blocks) {
    span.born = std::min(span.born, block.life.died);
    if (block.life.born < end) span.died = std::max(span.died, block.life.born + 1);
  }
  return span;
}

std::vector<Course> courses_of(const History& history, EventIndex horizon) {
  std::vector<Course> courses(history.tables().stacks.size());
  for (const BlockLife& block : history.blocks) {
    if (block.life.covers(horizon)) courses[block.frames].live += block.size;
  }
  for (Course& course : courses) course.final = course.floor = course.live;
  for (EventIndex event = horizon - 1; event >= 0; --event) {
    const BlockLife* block = history.block_of(event);
    if (block == nullptr) continue;
    Course& course = courses[block->frames];
    if (event == block->life.died) course.live += block->size;
    if (event != block->life.born) continue;
    if (course.live >= course.peak.bytes) course.peak = {course.live, event};
    course.first_alloc = event;
    course.live -= block->size;
    if (course.live < course.floor) {
      course.floor = course.live;
      course.rises.push_back(event);
    }
  }
  return courses;
}

bool keeps_growing(const Course& course, Lifetime work) {
  const std::int64_t start = std::max(course.first_alloc, work.born);
  const std::int64_t span = work.died - start;
  if (span <= 0 || span * 4 < work.died - work.born || course.peak.position < start + span / 2)
    return false;
  unsigned windows = 0;
  std::int64_t longest_pause = 0;
  for (std::size_t i = 0; i < course.rises.size(); ++i) {
    const std::int64_t at = std::max<std::int64_t>(course.rises[i], start);
    windows |= 1U << ((at - start) * kWindows / span);
    if (i > 0) longest_pause = std::max(longest_pause, course.rises[i - 1] - at);
  }
  if (std::popcount(windows) < kWindowsNeeded || longest_pause * 2 > span) return false;
  const std::int64_t quiet = work.died - course.rises.front();
  // So few rises are a leak only if they are spread over the whole span, one to a step.
  if (std::popcount(windows) == kWindowsNeeded) {
    return course.rises.front() - course.rises.back() >= span / 2 && quiet <= longest_pause * 3 / 2;
  }
  return quiet <= std::clamp(2 * longest_pause, span / kWindows, span / 3);
}

std::vector<Leak> leaks_until(const History& history, const Steps& steps, EventIndex end) {
  const Lifetime work = working_span(history, end);
  if (work.born >= work.died) return {};  // Memory that only fills shows no steps to leak in.
  const std::vector<Course> courses = courses_of(history, work.died);
  StackMeanings meanings(history.tables().stacks);
  std::vector<Leak> leaks;
  for (StackId stack = 0; stack < courses.size(); ++stack) {
    const Course& course = courses[stack];
    const std::set<std::ptrdiff_t> rising = steps_with_rises(course, steps);
    if (rising.size() < kStepsToShowLeak) continue;
    if (!keeps_growing(course, work) && !grows_to_the_end(rising, steps, work)) continue;
    // Weights and an optimizer's state are made piece by piece, and are meant to stay.
    const Phase phase = meanings.of(stack).phase;
    if (phase == Phase::Loading || phase == Phase::Optimizer) continue;
    leaks.push_back({stack, course.final - course.floor, course.final, std::ssize(course.rises),
                     course.rises.back(), course.rises.front()});
  }
  return leaks;
}

}  // namespace

std::vector<Leak> find_leaks(const History& history) {
  return find_leaks(history, find_steps(history));
}

std::vector<Leak> find_leaks(const History& history, const Steps& steps) {
  if (steps.spans.size() < kStepsToShowLeak) return {};
  std::vector<Leak> leaks = leaks_until(history, steps, history.end());
  // A job that survives its failure often drops what leaked, and works on before the dump.
  const auto& trace = history.device->trace_entries;
  const auto failure =
      std::ranges::find(trace.rbegin(), trace.rend(), Action::Oom, &TraceEntry::action);
  if (failure != trace.rend()) {
    for (const Leak& leak : leaks_until(history, steps, failure->idx)) {
      if (std::ranges::count(leaks, leak.stack, &Leak::stack) == 0) leaks.push_back(leak);
    }
  }
  std::ranges::stable_sort(leaks, std::greater(), &Leak::growth_bytes);
  return leaks;
}

}  // namespace npukit::snapshot
