// The one backward pass that pairs events into lifetimes and infers past block sizes.
#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <ranges>

#include "npukit/snapshot_replay.h"
#include "snapshot/allocator_rules.h"
#include "snapshot/analysis/categories.h"

namespace npukit::snapshot {
namespace {

using Place = std::pair<std::int64_t, std::int64_t>;  // Stream, address.

std::int64_t end_of(const Segment& segment) { return segment.address + segment.total_size; }

class Rewinder {
 public:
  explicit Rewinder(History& history)
      : history_(history), trace_(history.device->trace_entries), rounding_(*history.file) {
    history.from_npu = rounding_.from_npu();
  }

  void run() {
    std::size_t frees = 0;
    for (const TraceEntry& event : trace_) {
      frees += event.action == Action::FreeCompleted;
      records_requests_ |= event.action == Action::FreeRequested;
      if (event.action == Action::WorkspaceSnapshot) workspaces_.emplace(event.stream, event.addr);
    }
    records_completion_ = frees > 0;
    for (const Segment& segment : history_.device->segments) start_from(segment);
    history_.blocks.reserve(history_.blocks.size() + frees);
    for (const TraceEntry& event : std::views::reverse(trace_)) undo(event);
    for (auto block = live_.begin(); block != live_.end(); ++block) settle_size(block);
  }

 private:
  using Places = std::pmr::map<Place, std::uint32_t>;

  void start_from(Segment segment) {
    for (const Block& block : std::exchange(segment.blocks, {})) {
      if (block.state == BlockState::Inactive) continue;
      live_.emplace(Place(segment.stream, block.address), history_.blocks.size());
      const bool pending = block.state == BlockState::ActivePendingFree;
      history_.blocks.push_back({block.address,
                                 block.size,
                                 block.requested_size,
                                 segment.stream,
                                 {},
                                 pending ? kBeforeTrace : kAfterTrace,
                                 block.frames});
    }
    segment.is_workspace = workspaces_.contains({segment.stream, segment.address});
    add_range(std::move(segment), kAfterTrace);
  }

  void undo(const TraceEntry& event) {
    switch (event.action) {
      case Action::Alloc:
        return undo_alloc(event);
      case Action::FreeRequested:
        return undo_free_request(event);
      case Action::FreeCompleted:
      case Action::Free:
        return undo_free(event);
      case Action::SegmentAlloc:
      case Action::SegmentMap:
        return undo_reserve(event);
      case Action::SegmentFree:
      case Action::SegmentUnmap:
        return undo_release(event);
      default:
        return;
    }
  }

  void mismatch(const TraceEntry& event, std::string_view cause) {
    if (++history_.mismatch_count > History::kMismatchesKept) return;
    history_.mismatches.push_back(
        {event.idx, fmt::format("{} of {} bytes at {:#x}: {}", name_of(event.action), event.size,
                                event.addr, cause)});
  }

  BlockLife& link(const TraceEntry& event, std::uint32_t block) {
    history_.block_of_event[static_cast<std::size_t>(event.idx)] = block;
    return history_.blocks[block];
  }

  // The host's allocator records the sizes of its blocks, where a device's records requests.
  [[nodiscard]] std::int64_t block_size(std::int64_t recorded) const {
    return history_.device->device == kHost ? recorded : rounding_.block_size(recorded);
  }

  void undo_free(const TraceEntry& event) {
    const auto [entry, added] =
        live_.emplace(Place(event.stream, event.addr), history_.blocks.size());
    if (!added) return mismatch(event, "a block there is still in use afterwards");
    // The request is older than the trace, unless it turns up or this event is both steps.
    const bool two_steps = records_requests_ && event.action == Action::FreeCompleted;
    history_.blocks.push_back({event.addr,
                               block_size(event.size),
                               event.size,
                               event.stream,
                               {.died = event.idx},
                               two_steps ? kBeforeTrace : event.idx});
    link(event, entry->second);
    last_freed_ = entry;
    if (range_at(entry->first) == ranges_.end()) mismatch(event, "no segment holds it");
  }

  void undo_free_request(const TraceEntry& event) {
    const auto entry = block_at({event.stream, event.addr});
    if (entry == live_.end()) {
      return records_completion_ ? mismatch(event, "no block is there afterwards")
                                 : undo_free(event);
    }
    const BlockLife& block = history_.blocks[entry->second];
    const bool pending =
        block.free_requested == kBeforeTrace ||
        (block.free_requested == block.life.died && block.life.died != kAfterTrace);
    if (!pending) return mismatch(event, "the block is not waiting to be freed afterwards");
    link(event, entry->second).free_requested = event.idx;
  }

  void undo_alloc(const TraceEntry& event) {
    const auto entry = block_at({event.stream, event.addr});
    if (entry == live_.end()) {
      // torch_npu invents an alloc for each workspace, whose block it then calls inactive.
      if (!workspaces_.contains({event.stream, event.addr}))
        mismatch(event, "no block is there afterwards, and nothing freed it");
      return;
    }
    BlockLife& block = link(event, entry->second);
    if (event.size > block.size) mismatch(event, "the block there is smaller");
    block.life.born = event.idx;
    if (block.free_requested == kBeforeTrace) {  // Its free_requested was not recorded.
      block.free_requested = block.life.died == kAfterTrace ? event.idx : block.life.died;
    }
    if (event.frames != kNoStack) block.frames = event.frames;
    settle_size(entry);
    if (entry == last_freed_) last_freed_ = live_.end();
    live_.erase(entry);
  }

  // A free's request, and the alloc of a short-lived block, come just before the free's end.
  Places::iterator block_at(const Place& place) {
    if (last_freed_ != live_.end() && last_freed_->first == place) return last_freed_;
    return live_.find(place);
  }

  // A large block is not split if at most 1 MiB would be left, so no free block of a large segment
  // is that small: such a gap after a block is part of it.
  void settle_size(Places::iterator entry) {
    BlockLife& block = history_.blocks[entry->second];
    if (block.life.died == kAfterTrace) return;  // The file gives its size.
    const auto range = range_at(entry->first);
    if (range == ranges_.end()) return;
    Segment& segment = history_.segments[range->second].segment;
    std::int64_t limit = end_of(segment);
    if (const auto next = std::next(entry);
        next != live_.end() && next->first.first == block.stream) {
      limit = std::min(limit, next->first.second);
    }
    const std::int64_t space = limit - block.address;
    const bool keeps_rest =
        block.size > kSmallLimit && !segment.is_expandable && space - block.size <= kSmallLimit;
    if (keeps_rest || (space < block.size && space >= block.requested_size)) block.size = space;
  }

  Places::iterator range_at(const Place& place) {
    auto range = ranges_.upper_bound(place);
    if (range == ranges_.begin()) return ranges_.end();
    --range;
    const bool holds = range->first.first == place.first &&
                       place.second < end_of(history_.segments[range->second].segment);
    return holds ? range : ranges_.end();
  }

  void add_range(Segment segment, EventIndex died) {
    ranges_.emplace(Place(segment.stream, segment.address), history_.segments.size());
    history_.segments.push_back({std::move(segment), {.died = died}});
  }

  Segment take_range(Places::iterator range, EventIndex born) {
    SegmentLife& taken = history_.segments[range->second];
    ranges_.erase(range);
    taken.life.born = born;
    return taken.segment;
  }

  void undo_reserve(const TraceEntry& event) {
    const std::int64_t end = event.addr + event.size;
    const auto range = range_at({event.stream, event.addr});
    if (range == ranges_.end()) return mismatch(event, "no segment is there afterwards");
    if (event.frames != kNoStack) history_.segments[range->second].segment.frames = event.frames;
    const Segment whole = take_range(range, event.idx);
    const auto block = live_.lower_bound({event.stream, event.addr});
    if (end > end_of(whole) ||
        (event.action == Action::SegmentAlloc && whole.total_size != event.size)) {
      mismatch(event, "the segment there has another size");
    } else if (block != live_.end() && block->first < Place(event.stream, end)) {
      mismatch(event, "the new range already holds a block");
    }
    for (const auto& [first, last] :
         {std::pair(whole.address, event.addr), std::pair(end, end_of(whole))}) {
      if (first >= last) continue;
      Segment rest = whole;
      rest.address = first;
      rest.total_size = last - first;
      add_range(std::move(rest), event.idx);
    }
  }

  void undo_release(const TraceEntry& event) {
    const std::int64_t end = event.addr + event.size;
    const auto next = ranges_.lower_bound({event.stream, event.addr});
    if (range_at({event.stream, event.addr}) != ranges_.end() ||
        (next != ranges_.end() && next->first < Place(event.stream, end))) {
      return mismatch(event, "the range is still reserved afterwards");
    }
    Segment segment = Segment::build_from_event(event, false, history_.device->device);
    segment.frames = kNoStack;  // The event's are those of the release.
    const std::optional<PoolId>& pool = history_.tables().details[event.details].pool_id;
    segment.segment_pool_id = pool.value_or(PoolId{});
    for (const std::int64_t beside : {event.addr - 1, end}) {
      const auto range = range_at({event.stream, beside});
      if (!segment.is_expandable || range == ranges_.end() ||
          !history_.segments[range->second].segment.is_expandable)
        continue;
      Segment joined = take_range(range, event.idx);
      joined.address = std::min(joined.address, segment.address);
      joined.total_size += segment.total_size;
      segment = std::move(joined);
    }
    add_range(std::move(segment), event.idx);
  }

  History& history_;
  const std::deque<TraceEntry>& trace_;
  Rounding rounding_;
  // skip_actions can drop either step of every free.
  bool records_requests_ = false;
  bool records_completion_ = false;
  std::set<Place> workspaces_;
  std::pmr::unsynchronized_pool_resource nodes_;
  Places live_{&nodes_};
  Places::iterator last_freed_ = live_.end();
  Places ranges_{&nodes_};
};

}  // namespace

History::History(const Snapshot& of_file, const DeviceSnapshot& of_device)
    : file(&of_file),
      device(&of_device),
      block_of_event(of_device.trace_entries.size(), kNoBlock),
      at_end{of_device.total_reserved, of_device.total_allocated, of_device.total_activated} {
  Rewinder(*this).run();
  assign_categories(*this);
  Totals totals = at_end;
  for (EventIndex position = end();; apply(--position, -1, totals)) {
    if (totals.reserved >= peak_reserved.bytes) peak_reserved = {totals.reserved, position};
    if (totals.allocated >= peak_allocated.bytes) peak_allocated = {totals.allocated, position};
    if (totals.active >= peak_active.bytes) peak_active = {totals.active, position};
    if (position == 0) break;
  }
  at_start = totals;
}

const BlockLife* History::block_of(EventIndex event) const {
  const std::uint32_t block = block_of_event[static_cast<std::size_t>(event)];
  return block == kNoBlock ? nullptr : &blocks[block];
}

void History::apply(EventIndex event, int direction, Totals& totals) const {
  if (const BlockLife* block = block_of(event)) {
    const std::int64_t bytes = direction * block->size;
    const int born = event == block->life.born;
    totals.allocated += bytes * (born - (event == block->free_requested));
    totals.active += bytes * (born - (event == block->life.died));
    return;
  }
  const TraceEntry& entry = device->trace_entries[static_cast<std::size_t>(event)];
  if (entry.action == Action::SegmentAlloc || entry.action == Action::SegmentMap) {
    totals.reserved += direction * entry.size;
  } else if (entry.action == Action::SegmentFree || entry.action == Action::SegmentUnmap) {
    totals.reserved -= direction * entry.size;
  }
}

}  // namespace npukit::snapshot
