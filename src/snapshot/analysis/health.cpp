// What can be said of a state or a history as a whole.
#include <fmt/core.h>

#include <algorithm>

#include "npukit/snapshot_analysis.h"
#include "snapshot/bytes.h"

namespace npukit::snapshot {
namespace {

std::optional<std::string> fault_in(const Segment& segment) {
  std::int64_t next = segment.address;
  std::int64_t allocated = 0;
  std::int64_t active = 0;
  for (const Block& block : segment.blocks) {
    // Gaps are no fault: MindStudio's slices leave out the inactive blocks.
    if (block.address < next)
      return fmt::format("the block at {:#x} overlaps what comes before it", block.address);
    next = block.address + block.size;
    if (block.state == BlockState::Inactive) continue;
    if (block.requested_size > block.size)
      return fmt::format("the block at {:#x} is smaller than its request", block.address);
    active += block.size;
    if (block.state == BlockState::ActiveAllocated) allocated += block.size;
  }
  if (next > segment.address + segment.total_size) return "its blocks run past its end";
  if (allocated != segment.allocated_size)
    return fmt::format("allocated_size is {}, but its blocks add up to {}", segment.allocated_size,
                       allocated);
  if (active != segment.active_size)
    return fmt::format("active_size is {}, but its blocks add up to {}", segment.active_size,
                       active);
  const bool lists_free_blocks =
      std::ranges::count(segment.blocks, BlockState::Inactive, &Block::state) > 0;
  std::int64_t listed = 0;
  for (const Block& block : segment.blocks) listed += block.size;
  if (lists_free_blocks && listed != segment.total_size)
    return fmt::format("total_size is {}, but its blocks add up to {}", segment.total_size, listed);
  return std::nullopt;
}

}  // namespace

Fragmentation fragmentation_of(const DeviceSnapshot& state) {
  Fragmentation result;
  for (const Segment& segment : state.segments) {
    const std::int64_t free = segment.total_size - segment.active_size;
    result.free_bytes += free;
    if (segment.active_size > 0) result.stranded_bytes += free;
    std::int64_t next = segment.address;
    for (const Block& block : segment.blocks) {
      if (block.state == BlockState::Inactive) continue;
      result.largest_free_block = std::max(result.largest_free_block, block.address - next);
      result.rounding_bytes += block.size - block.requested_size;
      next = block.address + block.size;
    }
    result.largest_free_block = std::max(
        result.largest_free_block, std::min(free, segment.address + segment.total_size - next));
  }
  return result;
}

bool has_history(const History& history) {
  return std::ranges::any_of(history.device->trace_entries, [](const TraceEntry& event) {
    return event.action != Action::Snapshot;
  });
}

std::vector<std::string> notes_on(const History& history) {
  std::vector<std::string> notes;
  const auto& trace = history.device->trace_entries;
  const bool is_host = history.device->device == kHost;
  if (!has_history(history)) {
    notes.push_back(fmt::format(
        "There is no history, so the peaks are only the final values. To record it, call "
        "{}.memory._record_memory_history({}) before the work starts.",
        history.from_npu ? "torch_npu.npu" : "torch.cuda",
        is_host ? "record_pinned_host_memory=True" : ""));
  } else if (history.at_start.reserved > 0) {
    notes.push_back(fmt::format(
        "The history is cut: {} was already reserved at its first event. Recording began late or "
        "max_entries dropped the oldest events, so an earlier peak would not show.",
        format_bytes(history.at_start.reserved)));
  }
  if (history.mismatch_count > 0) {
    notes.push_back(
        fmt::format("{} of {} events contradict the state, so past figures may be wrong.{}",
                    history.mismatch_count, trace.size(),
                    is_host ? "" : " `npukit snapshot check` lists them."));
  }
  const auto is_unknown = [&](const TraceEntry& event) {
    // "annotate" only labels a tensor.
    return event.action == Action::Unknown && event.action_name(history.tables()) != "annotate";
  };
  if (const auto first = std::ranges::find_if(trace, is_unknown); first != trace.end()) {
    notes.push_back(fmt::format(
        "{} of {} events have an unknown action, such as '{:.100}' at event {}, and are left out.",
        std::ranges::count_if(trace, is_unknown), trace.size(),
        first->action_name(history.tables()), first->idx));
  }
  if (!is_host && !history.blocks.empty() && history.blocks.back().life.died != kAfterTrace) {
    notes.emplace_back(
        "Past allocated and active bytes are estimates: events record requests, and the sizes of "
        "freed blocks are inferred from the allocator's rounding.");
  }
  return notes;
}

std::vector<std::string> find_inconsistencies(const DeviceSnapshot& state) {
  std::vector<std::string> faults;
  std::map<std::int64_t, std::int64_t> stream_ends;
  for (const Segment& segment : state.segments) {
    std::optional<std::string> fault = fault_in(segment);
    std::int64_t& end = stream_ends[segment.stream];
    if (segment.address < end) fault = "it overlaps another segment of its stream";
    end = std::max(end, segment.address + segment.total_size);
    if (fault) faults.push_back(fmt::format("segment at {:#x}: {}", segment.address, *fault));
  }
  return faults;
}

}  // namespace npukit::snapshot
