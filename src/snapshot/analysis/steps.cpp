// A trace's steps: those that the program marked, else those that its stacks show.
#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "snapshot/analysis/loop.h"

namespace npukit::snapshot {
namespace {

Span make_step(std::int64_t number, EventIndex start, EventIndex end) {
  return {fmt::format("step {}", number), number, start, end};
}

struct StepName {
  std::string word;
  std::optional<std::int32_t> number;
};

// Reads names such as "ProfilerStep#3", "## step 3 ##" and "train_step".
std::optional<StepName> parse_step_name(std::string_view name) {
  constexpr std::array<std::string_view, 6> kWords = {"profilerstep", "step", "trainstep",
                                                      "trainingstep", "iter", "iteration"};
  std::string word = lower_case(name);
  std::erase_if(word, [](char c) {
    return std::string_view(" #_-=:{}\"").find(c) != std::string_view::npos;
  });
  const std::size_t digits = std::min(word.find_first_of("0123456789"), word.size());
  const auto number = parse_integer<std::int32_t>(std::string_view(word).substr(digits));
  if (digits < word.size() && !number) return std::nullopt;
  word.resize(digits);
  if (std::ranges::count(kWords, word) == 0) return std::nullopt;
  return StepName{word, number};
}

std::int64_t events_in(const std::vector<Span>& spans) {
  std::int64_t events = 0;
  for (const Span& span : spans) events += span.end - span.start;
  return events;
}

// If steps are marked under several names, the name that covers the most events counts.
std::vector<Span> marked_steps(const std::vector<Span>& annotations) {
  std::map<std::string, std::vector<Span>> by_word;
  for (const Span& span : annotations) {
    const auto name = parse_step_name(span.name);
    if (!name || span.start == span.end) continue;
    std::vector<Span>& steps = by_word[name->word];
    if (!steps.empty() && span.start < steps.back().end) continue;
    // Metadata belongs to one thread, so the backward pass interrupts it.
    if (!steps.empty() && name->number == steps.back().number) {
      steps.back().end = span.end;
    } else {
      const std::int64_t number = name->number ? *name->number : std::ssize(steps) + 1;
      steps.push_back(make_step(number, span.start, span.end));
    }
  }
  std::vector<Span> best;
  for (auto& [word, steps] : by_word) {
    if (events_in(steps) > events_in(best)) best = std::move(steps);
  }
  return best;
}

// PyTorch itself marks each call of an optimizer, which ends a step.
std::vector<Span> optimizer_steps(const std::vector<Span>& annotations) {
  const auto first = std::ranges::find_if(
      annotations, [](const Span& span) { return span.name.starts_with("Optimizer.step#"); });
  std::vector<Span> steps;
  for (auto span = first; span != annotations.end(); ++span) {
    const EventIndex start = steps.empty() ? 0 : steps.back().end;
    if (span->name == first->name && span->end > start)
      steps.push_back(make_step(std::ssize(steps) + 1, start, span->end));
  }
  return steps;
}

std::vector<Span> inferred_steps(const History& history, const std::vector<Span>& annotations) {
  std::vector<EventIndex> marks;
  for (const Span& span : annotations) {
    if (span.name.starts_with("enumerate(DataLoader)#") || span.name.starts_with("Optimizer."))
      marks.push_back(span.start);
  }
  std::vector<Span> steps;
  const auto reserves = [&](EventIndex event) {
    const Action action = history.device->trace_entries[static_cast<std::size_t>(event)].action;
    return action == Action::SegmentAlloc || action == Action::SegmentMap;
  };
  for (EventIndex start : find_iterations(history, marks)) {
    while (start > 0 && reserves(start - 1)) --start;
    if (!steps.empty()) steps.back().end = start;
    steps.push_back(make_step(std::ssize(steps) + 1, start, history.end()));
  }
  return steps;
}

}  // namespace

Steps find_steps(const History& history) {
  const std::vector<Span> annotations = find_annotations(history);
  std::vector<Span> marked = marked_steps(annotations);
  if (!marked.empty() && 2 * events_in(marked) >= history.end()) return {std::move(marked), true};
  // A profiler often marks only a few steps of a long trace.
  std::vector<Span> inferred = inferred_steps(history, annotations);
  if (!marked.empty() && marked.size() + 1 >= inferred.size()) return {std::move(marked), true};
  if (std::vector<Span> ended = optimizer_steps(annotations);
      inferred.size() < std::min<std::size_t>(ended.size(), 2))
    return {std::move(ended), true};
  return {std::move(inferred), false};
}

}  // namespace npukit::snapshot
