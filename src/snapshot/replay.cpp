#include <algorithm>

#include "npukit/snapshot_replay.h"
#include "snapshot/allocator_rules.h"

namespace npukit::snapshot {
namespace {

std::optional<EventIndex> in_trace(EventIndex event) {
  return event == kBeforeTrace || event == kAfterTrace ? std::nullopt : std::optional(event);
}

}  // namespace

Replay::Replay(const History& history)
    : history_(&history), position_(history.end()), totals_(history.at_end) {
  for (std::uint32_t block = 0; block < history.blocks.size(); ++block) {
    if (history.blocks[block].life.covers(position_)) live_.insert(entry_of(block));
  }
}

Replay::Entry Replay::entry_of(std::uint32_t block) const {
  return {history_->blocks[block].stream, history_->blocks[block].address, block};
}

bool Replay::rewind(EventIndex position, const Hooks& hooks) {
  while (position_ > std::max(position, 0)) {
    const auto index = static_cast<std::size_t>(position_ - 1);
    const TraceEntry& event = history_->device->trace_entries[index];
    if (hooks.pre_undo_event && !hooks.pre_undo_event(event, *this)) return false;
    history_->apply(--position_, -1, totals_);
    if (const BlockLife* block = history_->block_of(position_)) {
      if (block->life.died == position_) live_.insert(entry_of(history_->block_of_event[index]));
      if (block->life.born == position_) live_.erase(entry_of(history_->block_of_event[index]));
    }
    if (hooks.post_undo_event && !hooks.post_undo_event(event, *this)) return false;
  }
  return true;
}

void Replay::fill(Segment& segment) const {
  const std::int64_t end = segment.address + segment.total_size;
  std::int64_t next = segment.address;
  const auto leave_free_until = [&](std::int64_t address) {
    if (address > next) append_block(segment, {.size = address - next, .address = next});
  };
  segment.allocated_size = segment.active_size = segment.requested_size = 0;
  const auto last = live_.lower_bound({segment.stream, end, 0});
  for (auto at = live_.lower_bound({segment.stream, segment.address, 0}); at != last; ++at) {
    const BlockLife& block = history_->blocks[std::get<2>(*at)];
    if (block.address < next) continue;  // Only in a trace with mismatches.
    leave_free_until(block.address);
    const bool pending = block.free_requested < position_;
    append_block(segment,
                 {.size = std::min(block.size, end - block.address),
                  .requested_size = block.requested_size,
                  .address = block.address,
                  .state = pending ? BlockState::ActivePendingFree : BlockState::ActiveAllocated,
                  .frames = block.frames,
                  .alloc_event_idx = in_trace(block.life.born),
                  .free_event_idx = in_trace(block.life.died),
                  .category = block.category});
    next = block.address + block.size;
    // A block tells the type of a restored expandable range better than the range's size does.
    if (segment.is_expandable && segment.free_or_unmap_event_idx)
      segment.segment_type = type_for_block(block.size);
  }
  leave_free_until(end);
}

DeviceSnapshot Replay::state() const {
  DeviceSnapshot state{.device = history_->device->device};
  for (const auto& [shape, life] : history_->segments) {
    if (!life.covers(position_)) continue;
    Segment& segment = state.segments.emplace_back(shape);
    segment.alloc_or_map_event_idx = in_trace(life.born);
    segment.free_or_unmap_event_idx = in_trace(life.died);
    fill(segment);
  }
  state.recount();
  return state;
}

DeviceSnapshot state_at(const History& history, EventIndex position) {
  Replay replay(history);
  replay.rewind(position);
  return replay.state();
}

}  // namespace npukit::snapshot
