// A stack's floor at an event is the least that it holds from then on. Temporaries never raise the
// floor, weights and warm-up raise it early, and activations only in the last step. A leak raises
// it all the way through.
#include <algorithm>
#include <bit>

#include "npukit/snapshot_analysis.h"

namespace npukit::snapshot {
namespace {

constexpr int kWindows = 8;
constexpr int kWindowsNeeded = 3;

struct Course {
  std::int64_t live = 0;
  std::int64_t final = 0;
  std::int64_t floor = 0;
  Peak peak;
  EventIndex first_alloc = 0;
  std::vector<EventIndex> rises;  // Newest first.
};

// Loading weights, or an optimizer's first step, can fill a short trace and look like a leak.
bool builds_model_state(const Stacks& stacks, StackId stack) {
  constexpr std::array<std::string_view, 7> kLoaders = {
      "from_pretrained", "load_state_dict", "load_model",      "load_weights",
      "load_checkpoint", "create_weights",  "reset_parameters"};
  // Lightning and LBFGS run the whole training step inside the optimizer's, as a closure.
  bool in_closure = false;
  for (const FrameId id : stacks[stack]) {
    const Frame& frame = stacks.frames()[id];
    in_closure |= frame.name.ends_with("closure") || frame.name == "_call_impl";
    const bool optimizer = frame.filename.ends_with("optim/optimizer.py") ||
                           frame.filename.ends_with("optim\\optimizer.py");
    if (std::ranges::count(kLoaders, frame.name) > 0 || (optimizer && !in_closure) ||
        (frame.name == "_apply" && frame.filename.ends_with("module.py")))
      return true;
  }
  return false;
}

// The layers of one pass look like steps, and its activations or gradients like a leak.
class Passes {
 public:
  explicit Passes(const History& history) : history_(history), stacks_(history.tables().stacks) {
    python_.resize(stacks_.size());
    for (StackId stack = 0; stack < stacks_.size(); ++stack) {
      for (const FrameId id : stacks_[stack]) {
        if (is_python(stacks_.frames()[id])) python_[stack].push_back(id);
      }
    }
  }

  [[nodiscard]] bool one_holds(const Leak& leak) const {
    return in_one_backward(leak) || in_one_forward(leak);
  }

 private:
  using Frames = std::span<const FrameId>;

  [[nodiscard]] bool calls(Frames frames, std::string_view name) const {
    return std::ranges::any_of(
        frames, [&](FrameId id) { return stacks_.frames()[id].name.starts_with(name); });
  }

  [[nodiscard]] StackId allocating(EventIndex event) const {
    const BlockLife* block = history_.block_of(event);
    return block != nullptr && block->life.born == event ? block->frames : kNoStack;
  }

  // The outer frames of `callers` that the event's allocation, if any, also has.
  [[nodiscard]] Frames shared(Frames callers, EventIndex event) const {
    const Frames frames = python_[allocating(event)];
    if (frames.empty()) return callers;
    const auto differs =
        std::mismatch(callers.rbegin(), callers.rend(), frames.rbegin(), frames.rend()).first;
    return callers.last(static_cast<std::size_t>(differs - callers.rbegin()));
  }

  [[nodiscard]] bool in_one_backward(const Leak& leak) const {
    constexpr std::string_view kEngine = "torch::autograd::Engine::evaluate_function";
    for (EventIndex event = leak.first_event; event <= leak.last_event; ++event) {
      const Frames frames = stacks_[allocating(event)];
      if (!frames.empty() && !calls(frames, kEngine)) return false;
    }
    return leak.stack != kNoStack;
  }

  // The loop that all the growth happened in is inside a module's call if the allocation before
  // that loop was too.
  [[nodiscard]] bool in_one_forward(const Leak& leak) const {
    constexpr std::string_view kModuleCall = "_call_impl";
    Frames loop = python_[leak.stack];
    for (EventIndex event = leak.first_event; event <= leak.last_event; ++event) {
      const Frames fewer = shared(loop, event);
      if (fewer.size() < loop.size() && !calls(fewer, kModuleCall)) return false;
      loop = fewer;
    }
    for (EventIndex event = leak.first_event - 1; event >= 0; --event) {
      const Frames fewer = shared(loop, event);
      if (fewer.size() < loop.size()) return calls(fewer, kModuleCall);
    }
    return false;
  }

  const History& history_;
  const Stacks& stacks_;
  // PyTorch interleaves C++ frames differently from one allocation to the next.
  std::vector<std::vector<FrameId>> python_;
};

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

std::vector<Leak> leaks_until(const History& history, EventIndex end) {
  const Lifetime work = working_span(history, end);
  if (work.born >= work.died) return {};  // Memory that only fills shows no steps to leak in.
  const std::vector<Course> courses = courses_of(history, work.died);
  std::vector<Leak> leaks;
  for (StackId stack = 0; stack < courses.size(); ++stack) {
    const Course& course = courses[stack];
    if (!keeps_growing(course, work) || builds_model_state(history.tables().stacks, stack))
      continue;
    leaks.push_back({stack, course.final - course.floor, course.final, std::ssize(course.rises),
                     course.rises.back(), course.rises.front()});
  }
  const Passes passes(history);
  std::erase_if(leaks, [&](const Leak& leak) { return passes.one_holds(leak); });
  return leaks;
}

}  // namespace

std::vector<Leak> find_leaks(const History& history) {
  std::vector<Leak> leaks = leaks_until(history, history.end());
  // A job that survives its failure often drops what leaked, and works on before the dump.
  const auto& trace = history.device->trace_entries;
  const auto failure =
      std::ranges::find(trace.rbegin(), trace.rend(), Action::Oom, &TraceEntry::action);
  if (failure != trace.rend()) {
    for (const Leak& leak : leaks_until(history, failure->idx)) {
      if (std::ranges::count(leaks, leak.stack, &Leak::stack) == 0) leaks.push_back(leak);
    }
  }
  std::ranges::stable_sort(leaks, std::greater(), &Leak::growth_bytes);
  return leaks;
}

}  // namespace npukit::snapshot
