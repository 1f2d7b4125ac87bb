#define XXH_INLINE_ALL
#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <ranges>

#include "npukit/snapshot.h"
#include "snapshot/allocator_rules.h"

namespace npukit::snapshot {
namespace {

constexpr std::array<std::string_view, 13> kActionNames = {
    "segment_map", "segment_unmap",  "segment_alloc",  "segment_free",
    "alloc",       "free_requested", "free_completed", "workspace_snapshot",
    "oom",         "snapshot",       "free",           "user_defined",
    "unknown"};

}  // namespace

std::string Frame::text() const {
  return unsigned_line ? fmt::format("{}:{} {}", filename, static_cast<std::uint64_t>(line), name)
                       : fmt::format("{}:{} {}", filename, line, name);
}

FrameId Stacks::add_frame(Frame frame) {
  auto hash = static_cast<std::uint64_t>(frame.line);
  const auto mix = [&](const std::string& text) { hash = XXH64(text.data(), text.size(), hash); };
  mix(frame.filename);
  mix(frame.name);
  for (const auto& field : frame.extra) mix(field.second);
  for (auto [at, last] = frames_by_hash_.equal_range(hash); at != last; ++at) {
    if (frames_[at->second] == frame) return at->second;
  }
  frames_.push_back(std::move(frame));
  return frames_by_hash_.emplace(hash, frames_.size() - 1)->second;
}

StackId Stacks::add_stack(std::span<const FrameId> frames) {
  if (frames.empty()) return kNoStack;
  if (2 * stacks_.size() > stacks_by_hash_.size()) grow_table();
  const auto hash = static_cast<std::uint32_t>(XXH3_64bits(frames.data(), frames.size_bytes()));
  for (std::size_t at = hash;; ++at) {
    Slot& slot = stacks_by_hash_[at & (stacks_by_hash_.size() - 1)];
    if (slot.stack == kNoStack) {
      stacks_.emplace_back(frames.begin(), frames.end());
      slot = {hash, static_cast<StackId>(stacks_.size() - 1)};
      return slot.stack;
    }
    if (slot.hash == hash && std::ranges::equal(stacks_[slot.stack], frames)) return slot.stack;
  }
}

void Stacks::grow_table() {
  std::vector<Slot> table(std::max<std::size_t>(64, 2 * stacks_by_hash_.size()));
  const std::size_t mask = table.size() - 1;
  for (const Slot slot : stacks_by_hash_) {
    if (slot.stack == kNoStack) continue;
    std::size_t at = slot.hash & mask;
    while (table[at].stack != kNoStack) at = (at + 1) & mask;
    table[at] = slot;
  }
  stacks_by_hash_ = std::move(table);
}

std::string Stacks::callstack(StackId stack) const {
  std::string lines;
  for (const FrameId frame : std::views::reverse(stacks_[stack])) {
    if (!lines.empty()) lines += '\n';
    lines += frames_[frame].text();
  }
  return lines;
}

std::string_view name_of(Action action) { return kActionNames[static_cast<std::size_t>(action)]; }

Action action_named(std::string_view name) {
  const auto found = std::ranges::find(kActionNames, name);
  return found == kActionNames.end() ? Action::Unknown
                                     : static_cast<Action>(found - kActionNames.begin());
}

std::string_view name_of(BlockState state) {
  if (state == BlockState::Inactive) return "inactive";
  return state == BlockState::ActiveAllocated ? "active_allocated" : "active_pending_free";
}

std::optional<BlockState> state_named(std::string_view name) {
  if (name == "inactive") return BlockState::Inactive;
  if (name == "active_allocated") return BlockState::ActiveAllocated;
  if (name == "active_pending_free" || name == "active_awaiting_free") {
    return BlockState::ActivePendingFree;
  }
  return std::nullopt;
}

std::string_view name_of(Category category) {
  constexpr std::array<std::string_view, kCategories> kNames = {
      "weights", "gradients", "optimizer_state", "activations", "kv_cache", "temporary", "unknown"};
  return kNames[static_cast<std::size_t>(category)];
}

std::string_view name_of(SegmentType type) {
  return type == SegmentType::Small ? "small" : "large";
}

std::string_view TraceEntry::action_name(const Tables& tables) const {
  const std::string& own_name = tables.details[details].action;
  return own_name.empty() ? name_of(action) : own_name;
}

Block Block::build_from_event(const TraceEntry& event) {
  return {.size = event.size,
          .requested_size = event.size,
          .address = event.addr,
          .frames = event.frames};
}

Segment Segment::build_from_event(const TraceEntry& event, bool with_inactive_block, int device) {
  const bool expandable =
      event.action == Action::SegmentMap || event.action == Action::SegmentUnmap;
  Segment segment{.address = event.addr,
                  .total_size = event.size,
                  .stream = event.stream,
                  .segment_type = likely_type(event.size, expandable),
                  .device = device,
                  .frames = event.frames,
                  .is_expandable = expandable};
  if (with_inactive_block) {
    segment.blocks.push_back({.size = event.size,
                              .requested_size = event.size,
                              .address = event.addr,
                              .segment_ptr = event.addr});
  }
  return segment;
}

std::ptrdiff_t Segment::find_block_idx_by_block_addr(std::int64_t addr) const {
  const auto index =
      std::ranges::upper_bound(blocks, addr, {}, &Block::address) - blocks.begin() - 1;
  return index >= 0 && blocks.begin()[index].valid_sub_block(addr, 1) ? index : -1;
}

void DeviceSnapshot::recount() {
  std::ranges::stable_sort(segments, {},
                           [](const Segment& s) { return std::pair(s.address, s.stream); });
  total_reserved = total_allocated = total_activated = 0;
  for (const Segment& segment : segments) {
    total_reserved += segment.total_size;
    total_allocated += segment.allocated_size;
    total_activated += segment.active_size;
  }
  EventIndex next = 0;
  for (TraceEntry& event : trace_entries) event.idx = next++;
}

std::ptrdiff_t DeviceSnapshot::find_segment_idx_by_addr(std::int64_t addr,
                                                        std::optional<std::int64_t> stream) const {
  // Ranges on different streams may overlap, so the nearest start need not be the one.
  for (auto at = std::ranges::upper_bound(segments, addr, {}, &Segment::address);
       at != segments.begin();) {
    --at;
    if (addr - at->address < at->total_size && stream.value_or(at->stream) == at->stream) {
      return at - segments.begin();
    }
  }
  return -1;
}

const DeviceSnapshot* Snapshot::find_device(int device) const {
  if (device == kHost) return host ? &*host : nullptr;
  const auto found = std::ranges::find(devices, device, &DeviceSnapshot::device);
  return found == devices.end() ? nullptr : &*found;
}

}  // namespace npukit::snapshot
