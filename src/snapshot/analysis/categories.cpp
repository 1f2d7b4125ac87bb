#include "snapshot/analysis/categories.h"

#include <algorithm>

#include "snapshot/analysis/phases.h"

namespace npukit::snapshot {
namespace {

// These are the names that PyTorch's profiler uses.
Category category_named(std::string_view name) {
  if (name == "parameter") return Category::Weights;
  if (name == "gradient") return Category::Gradients;
  if (name == "optimizer_state") return Category::OptimizerState;
  if (name == "activation" || name == "input") return Category::Activations;
  if (name == "temporary" || name == "autograd_detail") return Category::Temporary;
  return Category::Unknown;
}

// For a block that outlasts its phase.
Category product_of(Phase phase) {
  switch (phase) {
    case Phase::Forward:
      return Category::Activations;
    case Phase::Backward:
      return Category::Gradients;
    case Phase::Optimizer:
      return Category::OptimizerState;
    default:
      return Category::Unknown;
  }
}

std::int64_t bytes_outliving(const History& history, std::span<const Allocation> run,
                             EventIndex event) {
  std::int64_t bytes = 0;
  for (const Allocation& one : run) {
    const BlockLife& block = history.blocks[one.block];
    if (block.free_requested > event) bytes += block.size;
  }
  return bytes;
}

// What a backward pass or an optimizer's step frees again was only temporary. `next` is the event
// of the first allocation after the run.
Category category_in_run(const BlockLife& block, Phase phase, EventIndex next) {
  const bool has_temporaries = phase == Phase::Backward || phase == Phase::Optimizer;
  return has_temporaries && block.free_requested < next ? Category::Temporary : product_of(phase);
}

// The event that a block must outlive to be a product of its run.
EventIndex end_of_run(const History& history, std::span<const Allocation> run, EventIndex next) {
  if (run.front().phase != Phase::Backward) return next;
  // If the optimizer allocates nothing, zero_grad() frees the gradients before the next allocation.
  const EventIndex last = run.back().event;
  const bool freed_early =
      bytes_outliving(history, run, next - 1) < bytes_outliving(history, run, last) / 2;
  return freed_early ? last : next;
}

}  // namespace

void assign_categories(History& history) {
  StackMeanings meanings(history.tables().stacks);
  for (BlockLife& block : history.blocks) {
    const StackMeaning& meaning = meanings.of(block.frames);
    const bool by_phase = meaning.category == Category::Unknown && block.life.born == kBeforeTrace;
    block.category = by_phase ? product_of(meaning.phase) : meaning.category;
  }
  const std::vector<Allocation> allocations = list_allocations(history, meanings);
  for (auto first = allocations.begin(); first != allocations.end();) {
    const auto last = std::find_if(
        first, allocations.end(), [&](const Allocation& one) { return one.phase != first->phase; });
    const bool is_final = last == allocations.end();
    // What lies between the model and the backward pass computes the loss.
    const bool is_loss = first->phase == Phase::Other && first != allocations.begin() &&
                         !is_final && std::prev(first)->phase == Phase::Forward &&
                         last->phase == Phase::Backward;
    const std::span run(first, last);
    const EventIndex end = end_of_run(history, run, is_final ? history.end() : last->event);
    for (const Allocation& one : run) {
      BlockLife& block = history.blocks[one.block];
      if (block.category == Category::Unknown)
        block.category = category_in_run(block, is_loss ? Phase::Forward : one.phase, end);
      const TraceEntry& event = history.device->trace_entries[static_cast<std::size_t>(one.event)];
      if (const auto& given = history.tables().details[event.details].category;
          given && category_named(*given) != Category::Unknown) {
        block.category = category_named(*given);
      }
    }
    first = last;
  }
}

std::array<std::int64_t, kCategories> bytes_by_category(const History& history,
                                                        EventIndex position) {
  std::array<std::int64_t, kCategories> bytes{};
  for (const BlockLife& block : history.blocks) {
    if (block.life.covers(position) && block.free_requested >= position)
      bytes[static_cast<std::size_t>(block.category)] += block.size;
  }
  return bytes;
}

}  // namespace npukit::snapshot
