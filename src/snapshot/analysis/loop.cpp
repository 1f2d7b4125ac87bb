// A model's layers repeat as its steps do, so repetition alone cannot tell the two apart. Where the
// stacks show a model, an iteration is one call of it. Elsewhere it is one turn of the outermost
// loop.
#include "snapshot/analysis/loop.h"

#include <algorithm>
#include <ranges>

#include "snapshot/analysis/phases.h"

namespace npukit::snapshot {
namespace {

// One step may call its model this often, such as for pairs of inputs.
constexpr std::size_t kMaxCallsPerStep = 8;
// So many blocks that lived side by side, and are all freed, were the activations of a whole call.
constexpr int kMinOverlapsInCall = 3;
constexpr std::size_t kMinVaryingBatches = 8;
constexpr std::size_t kMaxLoopDepth = 256;

class LoopFinder {
 public:
  LoopFinder(const History& history, std::span<const EventIndex> marks)
      : history_(history),
        marks_(marks),
        stacks_(history.tables().stacks),
        meanings_(stacks_),
        work_(list_allocations(history, meanings_)) {
    std::erase_if(work_, [](const Allocation& one) {
      return one.phase == Phase::NoStack || one.phase == Phase::Loading;
    });
    // A data loader's thread allocates at any point of a step.
    const auto in_thread = [&](const Allocation& one) { return meaning(one).in_thread; };
    if (2 * std::ranges::count_if(work_, in_thread) < std::ssize(work_)) {
      std::erase_if(work_, [&](const Allocation& one) {
        return one.phase == Phase::Other && in_thread(one);
      });
    }
    trains_ = std::ranges::count(work_, Phase::Backward, &Allocation::phase) > 0;
  }

  std::vector<EventIndex> run() {
    std::vector<EventIndex> events;
    for (const std::size_t start : find_starts()) events.push_back(work_[start].event);
    return events;
  }

 private:
  // A range of work_.
  struct Call {
    FrameId caller = kNoFrame;
    std::size_t first = 0;
    std::size_t end = 0;
  };
  using Starts = std::vector<std::size_t>;

  [[nodiscard]] const BlockLife& block(const Allocation& one) const {
    return history_.blocks[one.block];
  }
  const StackMeaning& meaning(const Allocation& one) { return meanings_.of(block(one).frames); }

  Starts find_starts() {
    std::vector<Call> calls = of_main_model(find_calls(false));
    if (calls.empty()) return turns_of_outermost_loop(0);
    // A server that replays graphs calls its model only while it starts.
    constexpr std::size_t kMuchMore = 4;
    const std::size_t end = calls.back().end;
    if (!trains_ && work_.size() - end > kMuchMore * (end - calls.front().first)) {
      if (Starts turns = turns_of_outermost_loop(end); turns.size() > calls.size()) return turns;
    }
    if (!trains_ && calls.size() < kStepsToRuleOutLeaks) calls = of_main_model(find_calls(true));
    if (!trains_ && calls.size() < kStepsToRuleOutLeaks) {
      if (Starts batches = varying_batches(); !batches.empty()) return batches;
    }
    return with_their_inputs(trains_ ? joined_by_backward(calls) : joined_by_marks(calls));
  }

  // Two calls can follow one another with no allocation between them. Then the second shows by the
  // first having freed all that it made, or with `by_entry`, by forward() starting over.
  std::vector<Call> find_calls(bool by_entry) {
    std::vector<Call> calls;
    EventIndex last_death = 0;
    int overlaps = 0;
    for (std::size_t i = 0; i < work_.size(); ++i) {
      if (work_[i].phase != Phase::Forward) continue;
      const StackMeaning& now = meaning(work_[i]);
      bool goes_on = !calls.empty() && calls.back().end == i && calls.back().caller == now.caller;
      if (goes_on && now.entry == meaning(work_[calls.back().first]).entry) {
        const bool all_freed = overlaps >= kMinOverlapsInCall && last_death < work_[i].event &&
                               block(work_[i]).frames == block(work_[calls.back().first]).frames;
        const bool starts_over = by_entry && meaning(work_[i - 1]).entry != now.entry;
        goes_on = !all_freed && !starts_over;
      }
      if (!goes_on) {
        calls.push_back({now.caller, i});
        last_death = overlaps = 0;
      }
      calls.back().end = i + 1;
      overlaps += last_death > work_[i].event ? 1 : 0;
      last_death = std::max(last_death, block(work_[i]).life.died);
    }
    return calls;
  }

  // A loop over batches can also lie inside one forward(). It frees nearly all that it allocates,
  // and most of its sizes go up and down with the batch, where layers repeat theirs.
  [[nodiscard]] Starts varying_batches() const {
    struct Sizes {
      std::size_t first = 0;
      std::int64_t last = 0;
      std::size_t count = 0;
      std::size_t ups = 0;
      std::size_t downs = 0;
    };
    std::map<StackId, Sizes> stacks;
    std::size_t kept = 0;
    for (std::size_t i = 0; i < work_.size(); ++i) {
      const BlockLife& made = block(work_[i]);
      Sizes& sizes = stacks.try_emplace(made.frames, Sizes{i, made.requested_size}).first->second;
      sizes.ups += made.requested_size > sizes.last ? 1 : 0;
      sizes.downs += made.requested_size < sizes.last ? 1 : 0;
      sizes.last = made.requested_size;
      ++sizes.count;
      kept += made.life.died > work_.back().event ? 1 : 0;
    }
    std::vector<Sizes> varying;
    for (const auto& [stack, sizes] : stacks) {
      if (sizes.count >= kMinVaryingBatches && 5 * std::min(sizes.ups, sizes.downs) >= sizes.count)
        varying.push_back(sizes);
    }
    if (2 * varying.size() <= stacks.size() || 5 * kept > work_.size()) return {};
    // The earliest stack that allocates as often as the typical one begins each batch.
    std::ranges::sort(varying, {}, &Sizes::count);
    const std::size_t typical = varying[varying.size() / 2].count;
    std::erase_if(varying,
                  [&](const Sizes& one) { return one.count < typical || one.count > typical + 1; });
    const std::size_t first = std::ranges::min(varying, {}, &Sizes::first).first;
    Starts starts;
    for (std::size_t i = first; i < work_.size(); ++i) {
      if (block(work_[i]).frames == block(work_[first]).frames) starts.push_back(i);
    }
    return starts;
  }

  // The calls from the line whose calls allocate most often, and those of the same model from a
  // loop before or after it, such as a warm-up.
  std::vector<Call> of_main_model(std::vector<Call> calls) {
    struct Site {
      std::size_t allocations = 0;
      std::size_t calls = 0;
      std::size_t first = 0;
      std::size_t end = 0;
    };
    std::map<FrameId, Site> sites;
    for (const Call& call : calls) {
      Site& site = sites.try_emplace(call.caller, Site{.first = call.first}).first->second;
      site.allocations += call.end - call.first;
      site.end = call.end;
      ++site.calls;
    }
    if (sites.empty()) return {};
    const Site& main =
        *std::ranges::max_element(sites | std::views::values, {}, &Site::allocations);
    std::erase_if(calls, [&](const Call& call) {
      const Site& site = sites[call.caller];
      const bool apart = site.end <= main.first || site.first >= main.end;
      const bool another_loop =
          apart && site.calls > 1 &&
          same_function(meaning(work_[site.first]).entry, meaning(work_[main.first]).entry);
      return &site != &main && !another_loop;
    });
    return calls;
  }

  [[nodiscard]] std::vector<Call> joined_by_backward(const std::vector<Call>& calls) const {
    std::vector<Call> joined;
    std::size_t waiting = 0;  // The calls since the last backward pass.
    for (std::size_t i = 0; i < calls.size(); ++i) {
      joined.push_back(calls[i]);
      ++waiting;
      const std::size_t next = i + 1 < calls.size() ? calls[i + 1].first : work_.size();
      const auto between = std::span(work_).subspan(calls[i].end, next - calls[i].end);
      if (std::ranges::count(between, Phase::Backward, &Allocation::phase) == 0) continue;
      if (waiting <= kMaxCallsPerStep) joined.resize(joined.size() - waiting + 1);
      joined.back().end = calls[i].end;
      waiting = 0;
    }
    return joined;
  }

  // A few calls with no mark between them are one iteration.
  [[nodiscard]] std::vector<Call> joined_by_marks(const std::vector<Call>& calls) const {
    if (marks_.empty()) return calls;
    const auto marks_before = [&](const Call& call) {
      return std::ranges::upper_bound(marks_, work_[call.first].event);
    };
    std::vector<Call> joined;
    for (auto first = calls.begin(); first != calls.end();) {
      const auto last = std::find_if(first, calls.end(), [&](const Call& call) {
        return marks_before(call) != marks_before(*first);
      });
      const bool few = std::cmp_less_equal(last - first, kMaxCallsPerStep);
      joined.insert(joined.end(), first, few ? first + 1 : last);
      joined.back().end = std::prev(last)->end;
      first = last;
    }
    return joined;
  }

  // An iteration also has what the loop's earlier lines allocate, such as the batch.
  [[nodiscard]] Starts with_their_inputs(const std::vector<Call>& calls) const {
    std::vector<std::size_t> last_use(stacks_.size());
    for (std::size_t i = 0; i < work_.size(); ++i) last_use[block(work_[i]).frames] = i;
    Starts starts;
    std::size_t previous_end = 0;
    for (const Call& call : calls) {
      std::size_t start = call.first;
      for (; start > previous_end; --start) {
        const StackId stack = block(work_[start - 1]).frames;
        const bool in_loop = !starts.empty() || last_use[stack] > call.first;
        if (!in_loop || !precedes_in_source(stack, block(work_[call.first]).frames)) break;
      }
      starts.push_back(start);
      previous_end = call.end;
    }
    return starts;
  }

  // Follows the frames that allocate most often inwards, until it meets one that is left and
  // entered again.
  [[nodiscard]] Starts turns_of_outermost_loop(std::size_t from) const {
    EventIndex first_free = kAfterTrace;
    for (const BlockLife& one : history_.blocks) first_free = std::min(first_free, one.life.died);
    std::map<StackId, std::size_t> weights;
    std::size_t first_other = work_.size();
    for (std::size_t i = from; i < work_.size(); ++i) {
      if (work_[i].phase != Phase::Other) continue;
      first_other = std::min(first_other, i);
      // What comes before the first free is loading.
      weights[block(work_[i]).frames] += work_[i].event > first_free ? 1 : 0;
    }
    if (weights.empty()) return {};
    std::map<StackId, std::vector<FrameId>> paths;
    for (const auto& [stack, weight] : weights) paths[stack] = path_of(stack);
    for (std::size_t depth = 0; depth < kMaxLoopDepth; ++depth) {
      std::map<FrameId, std::size_t> frames;
      for (const auto& [stack, path] : paths) {
        if (depth < path.size()) frames[path[depth]] += weights[stack];
      }
      if (frames.empty()) break;
      const FrameId busiest =
          std::ranges::max_element(frames, {}, [](const auto& one) { return one.second; })->first;
      const auto left = std::erase_if(paths, [&](const auto& one) {
        return depth >= one.second.size() || one.second[depth] != busiest;
      });
      if (left == 0 && depth > 0) continue;
      if (const std::vector<Call> turns = runs_of(paths, from); turns.size() > 1)
        return with_their_inputs(turns);
    }
    return {first_other};
  }

  [[nodiscard]] std::vector<Call> runs_of(const std::map<StackId, std::vector<FrameId>>& members,
                                          std::size_t from) const {
    std::vector<Call> runs;
    for (std::size_t i = from; i < work_.size(); ++i) {
      if (!members.contains(block(work_[i]).frames)) continue;
      if (runs.empty() || runs.back().end != i) runs.push_back({.first = i});
      runs.back().end = i + 1;
    }
    return runs;
  }

  // Outermost first. PyTorch interleaves C++ frames differently from one allocation to the next, so
  // they count only where there are no others.
  [[nodiscard]] std::vector<FrameId> path_of(StackId stack) const {
    std::vector<FrameId> path(stacks_[stack].rbegin(), stacks_[stack].rend());
    const auto is_native = [&](FrameId id) { return !is_python(stacks_.frames()[id]); };
    if (!std::ranges::all_of(path, is_native)) std::erase_if(path, is_native);
    return path;
  }

  [[nodiscard]] bool same_function(FrameId one, FrameId other) const {
    if (one == kNoFrame || other == kNoFrame) return one == other;
    const std::vector<Frame>& frames = stacks_.frames();
    return frames[one].name == frames[other].name && frames[one].filename == frames[other].filename;
  }

  [[nodiscard]] bool precedes_in_source(StackId one, StackId other) const {
    const auto [known, added] = precedes_.try_emplace({one, other});
    if (!added) return known->second;
    const std::vector<FrameId> first = path_of(one);
    const std::vector<FrameId> second = path_of(other);
    const auto [here, there] = std::ranges::mismatch(first, second);
    return known->second = here != first.end() && there != second.end() &&
                           same_function(*here, *there) &&
                           stacks_.frames()[*here].line < stacks_.frames()[*there].line;
  }

  const History& history_;
  std::span<const EventIndex> marks_;
  const Stacks& stacks_;
  StackMeanings meanings_;
  std::vector<Allocation> work_;
  bool trains_ = false;
  mutable std::map<std::pair<StackId, StackId>, bool> precedes_;
};

}  // namespace

std::vector<EventIndex> find_iterations(const History& history, std::span<const EventIndex> marks) {
  return LoopFinder(history, marks).run();
}

}  // namespace npukit::snapshot
