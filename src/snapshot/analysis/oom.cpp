#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <nlohmann/json.hpp>
#include <ranges>

#include "npukit/snapshot_analysis.h"
#include "snapshot/allocator_rules.h"
#include "snapshot/bytes.h"

namespace npukit::snapshot {
namespace {

constexpr std::size_t kHoldersKept = 5;
// Under 1% free, no packing would have helped for long.
constexpr std::int64_t kNegligibleShare = 100;
constexpr std::int64_t kThinShare = 20;
// The runtime itself always takes some of the device, so under 10% outside is normal.
constexpr std::int64_t kUsualOutsideShare = 10;
// No accelerator has this much memory.
constexpr std::int64_t kBeyondAnyDevice = std::int64_t{1} << 40;
constexpr std::int64_t kBeyondAnyCapacity = std::int64_t{1} << 56;

std::int64_t device_free(const TraceEntry& event) {
  return std::max<std::int64_t>(event.device_free, 0);
}

// An expandable segment can give back each of its pages that is wholly free.
std::int64_t free_page_bytes(const Segment& segment) {
  const std::int64_t page =
      segment.segment_type == SegmentType::Small ? kSmallSegment : kLargeSegment;
  std::int64_t bytes = 0;
  for (const Block& block : segment.blocks) {
    if (block.state != BlockState::Inactive) continue;
    const std::int64_t offset = block.address - segment.address;
    bytes +=
        std::max<std::int64_t>((offset + block.size) / page * page - round_to(offset, page), 0);
  }
  return bytes;
}

bool is_set_to_expand(const Snapshot& file) {
  const Dict settings = Dict::parse(file.allocator_settings, nullptr, false);
  return settings.contains("expandable_segments") && settings["expandable_segments"] == true;
}

class Diagnosis {
 public:
  Diagnosis(const History& history, const DeviceSnapshot& state, const TraceEntry& event,
            std::string origin)
      : variable_(history.from_npu ? "PYTORCH_NPU_ALLOC_CONF" : "PYTORCH_CUDA_ALLOC_CONF"),
        monitor_(history.from_npu ? "npu-smi info" : "nvidia-smi"),
        origin_(std::move(origin)),
        expandable_(is_set_to_expand(*history.file)),
        oom_{.event = event,
             .totals = {state.total_reserved, state.total_allocated, state.total_activated},
             .pending_bytes = state.total_activated - state.total_allocated} {
    const PoolId pool = history.tables().details[event.details].pool_id.value_or(PoolId{});
    for (const Segment& segment : state.segments) count_free_memory(segment, pool);
  }

  // `most_seen` is the most that the allocator had, or could have had, earlier in the trace.
  OutOfMemory conclude(std::optional<std::int64_t> capacity, std::int64_t most_seen) {
    const std::int64_t request = oom_.event.size;
    const std::int64_t within_reach = oom_.totals.reserved + device_free(oom_.event);
    // What the allocator gives back is as good as free on the device.
    const std::int64_t spare = device_free(oom_.event) + oom_.releasable_bytes;
    const std::int64_t elsewhere =
        oom_.other_stream_bytes + oom_.other_pool_bytes + oom_.pending_bytes;
    const std::int64_t cached = oom_.free_bytes + elsewhere;
    const std::int64_t size = capacity.value_or(most_seen);
    if (capacity || size > within_reach)
      oom_.outside_bytes = std::max<std::int64_t>(size - within_reach, 0);
    const std::int64_t outside = oom_.outside_bytes.value_or(0);

    const bool size_known = capacity || oom_.event.device_free >= 0;
    const std::int64_t largest =
        size_known ? std::min(std::max(size, within_reach), kBeyondAnyCapacity) : kBeyondAnyDevice;
    if (request > largest && !oom_.fits) {
      too_large(capacity, largest);
    } else if (device_free(oom_.event) >= segment_for_block(request) + kSmallSegment) {
      refused();
    } else if (oom_.releasable_bytes > 0 && spare >= segment_for_block(request)) {
      not_given_back();
    } else if (cached + spare >= request && cached >= oom_.totals.reserved / kNegligibleShare &&
               cached > 0) {
      const bool own_would_do = oom_.free_bytes + spare >= request && oom_.free_bytes > 0;
      own_would_do || oom_.free_bytes > elsewhere ? fragmented() : held(elsewhere);
      if (cached < oom_.totals.reserved / kThinShare) {
        oom_.advice +=
            " The device was over 95% full, so expect to shrink the largest holders too.";
      }
    } else if (outside > 0 && outside + cached + spare >= request &&
               outside > size / (capacity ? kUsualOutsideShare : kNegligibleShare)) {
      taken(capacity.has_value());
    } else {
      full(cached + spare, capacity.has_value());
    }
    return oom_;
  }

 private:
  [[nodiscard]] std::string request_text() const {
    const bool saturated = oom_.event.size == std::numeric_limits<std::int64_t>::max();
    return format_bytes(oom_.event.size) + (saturated ? " or more" : "");
  }

  // Before it fails, the allocator gives back all that is wholly free in the default pool, on every
  // stream, and torch_npu's workspaces too.
  void count_free_memory(const Segment& segment, const PoolId& pool) {
    const TraceEntry& event = oom_.event;
    const bool recorded = event.idx >= 0;
    // A workspace shows the moment of the dump, not that of a recorded failure.
    if (segment.is_workspace && recorded) return;
    expandable_ |= segment.is_expandable;
    const bool unused = segment.active_size == 0;
    const bool serves_request = !segment.is_workspace && segment.segment_pool_id == pool;
    std::int64_t free = segment.total_size - segment.active_size;
    if (segment.segment_pool_id == PoolId{}) {
      // The pages that a recorded failure left mapped were evidently larger than the usual ones.
      const bool by_page = segment.is_expandable && !recorded;
      const std::int64_t releasable = unused ? free : by_page ? free_page_bytes(segment) : 0;
      oom_.releasable_bytes += releasable;
      free -= releasable;
    }
    if (!serves_request || (unused && segment.segment_pool_id != PoolId{})) {
      oom_.other_pool_bytes += free;
    } else if (segment.stream != event.stream) {
      oom_.other_stream_bytes += free;
    } else {
      oom_.free_bytes += free;
    }
    if (!serves_request || segment.stream != event.stream) return;
    for (const Block& block : segment.blocks) {
      if (block.state != BlockState::Inactive) continue;
      if (!unused)
        oom_.largest_free_block = std::max(oom_.largest_free_block, std::min(block.size, free));
      oom_.fits |= block.size >= event.size && segment.segment_type == type_for_block(event.size);
    }
  }

  void too_large(std::optional<std::int64_t> capacity, std::int64_t largest) {
    oom_.verdict = Verdict::TooLarge;
    const bool certain = capacity || oom_.event.size > kBeyondAnyDevice;
    const std::string limit =
        capacity ? fmt::format("the device, which has {}", format_bytes(*capacity))
        : certain
            ? "any device"
            : fmt::format("all the {} that the allocator had or could get", format_bytes(largest));
    oom_.explanation = fmt::format("The request for {} is larger than {}.", request_text(), limit);
    oom_.advice = fmt::format(
        "Check the size {}: look for a wrong shape or broadcast, or do the work in parts. Neither "
        "a setting nor freeing other tensors will help.",
        origin_.empty() ? "at the line that the error names" : "at " + origin_);
    if (!certain) {
      oom_.advice += fmt::format(
          " If the device has more than {}, much of it was in use outside the allocator: give its "
          "size with --capacity.",
          request_text());
    }
  }

  void not_given_back() {
    oom_.fits = true;
    oom_.verdict = Verdict::HeldElsewhere;
    oom_.explanation = fmt::format(
        "{} lay in wholly free segments, enough for the request for {}. The allocator gives those "
        "back before it fails, except while a graph is being captured.",
        format_bytes(oom_.releasable_bytes), request_text());
    oom_.advice = "Call empty_cache() before the capture begins. No allocator setting will help.";
  }

  void refused() {
    oom_.verdict = Verdict::OutsideAllocator;
    oom_.explanation = fmt::format(
        "The device reported {} free, yet {} was refused: that memory was not the allocator's to "
        "take.",
        format_bytes(oom_.event.device_free), request_text());
    oom_.advice = fmt::format(
        "Raise the limit if the job calls set_per_process_memory_fraction. Otherwise look for "
        "another process on the device with `{}`.",
        monitor_);
  }

  void taken(bool exact) {
    oom_.verdict = Verdict::OutsideAllocator;
    oom_.explanation = fmt::format(
        "{}{} of the device was in use outside the allocator{}. With it, {} would have fitted.",
        exact ? "" : "At least ", format_bytes(*oom_.outside_bytes),
        exact ? "" : ", which had that much more earlier", request_text());
    oom_.advice = fmt::format(
        "Look for other processes with `{}`, and for libraries that allocate for themselves, such "
        "as collective communication buffers.",
        monitor_);
  }

  void fragmented() {
    oom_.verdict = Verdict::Fragmented;
    oom_.explanation = fmt::format(
        "{} was free in the cache, but its largest block was {} and the request was for {}.",
        format_bytes(oom_.free_bytes), format_bytes(oom_.largest_free_block), request_text());
    if (oom_.largest_free_block >= oom_.event.size) {
      oom_.explanation = fmt::format(
          "{} was free in the cache, with a block of {}, but the request for {} could not use it: "
          "{}.",
          format_bytes(oom_.free_bytes), format_bytes(oom_.largest_free_block), request_text(),
          oom_.fits ? "max_split_size_mb may forbid splitting it"
                    : "requests of up to 1 MiB and larger ones have separate segments");
    }
    if (oom_.releasable_bytes > 0) {
      oom_.explanation +=
          fmt::format(" Another {} could go back to the device, which was too little by itself.",
                      format_bytes(oom_.releasable_bytes));
    }
    if (expandable_) {
      oom_.advice =
          "Expandable segments are on already, and small live blocks pin the pages between them. "
          "Allocate long-lived tensors first, or pad varying shapes to a few sizes.";
      oom_.setting =
          fmt::format("{}=expandable_segments:True,roundup_power2_divisions:4", variable_);
    } else {
      oom_.advice =
          "Let segments grow and shrink in place. If that is not possible, stop large blocks from "
          "being split with max_split_size_mb.";
      oom_.setting = fmt::format("{}=expandable_segments:True", variable_);
    }
  }

  void held(std::int64_t elsewhere) {
    oom_.verdict = Verdict::HeldElsewhere;
    oom_.explanation = fmt::format(
        "{} was free, but out of this request's reach: {} on other streams, {} in other pools and "
        "{} waiting for a stream to finish. The request was for {}.",
        format_bytes(elsewhere), format_bytes(oom_.other_stream_bytes),
        format_bytes(oom_.other_pool_bytes), format_bytes(oom_.pending_bytes), request_text());
    if (oom_.other_pool_bytes >= std::max(oom_.other_stream_bytes, oom_.pending_bytes)) {
      oom_.advice =
          "Capture fewer graphs, share one pool between them (pool=graph_pool_handle()), or delete "
          "those no longer needed.";
    } else if (oom_.pending_bytes > oom_.other_stream_bytes) {
      oom_.advice = "Synchronise the streams sooner, or wait on events in place of record_stream.";
    } else {
      oom_.advice = "Each stream has a cache of its own: allocate on fewer streams.";
      if (!expandable_) oom_.setting = fmt::format("{}=expandable_segments:True", variable_);
    }
  }

  void full(std::int64_t free, bool capacity_known) {
    oom_.verdict = Verdict::Full;
    oom_.explanation =
        fmt::format("Live tensors held {}. Only {} was free in all, and the request was for {}.",
                    format_bytes(oom_.totals.allocated), format_bytes(free), request_text());
    oom_.advice =
        "No allocator setting will help: shrink the batch, the sequence or the largest holders.";
    if (oom_.event.size > oom_.totals.reserved) {
      oom_.advice += " The request alone is larger than all that was reserved, so check its size.";
    }
    if (!capacity_known) {
      oom_.advice += fmt::format(
          " If the device has much more than {}, the rest was in use outside the allocator: give "
          "its size with --capacity.",
          format_bytes(oom_.totals.reserved + device_free(oom_.event)));
    }
  }

  std::string_view variable_;
  std::string_view monitor_;
  std::string origin_;  // Empty if the request has no stack.
  bool expandable_;
  OutOfMemory oom_;
};

OutOfMemory diagnose(const History& history, const OwnFrames& own, const DeviceSnapshot& state,
                     const TraceEntry& event, std::optional<std::int64_t> capacity,
                     std::int64_t most_seen) {
  OutOfMemory oom =
      Diagnosis(history, state, event, event.frames == kNoStack ? "" : own.text(event.frames))
          .conclude(capacity, most_seen);
  const std::vector<Holder> all = holders(state, Grouping::Frame, own);
  oom.holders.assign(all.begin(),
                     all.begin() + static_cast<std::ptrdiff_t>(std::min(all.size(), kHoldersKept)));
  return oom;
}

}  // namespace

std::string_view name_of(Verdict verdict) {
  constexpr std::array<std::string_view, 5> kNames = {"full", "fragmented", "held_elsewhere",
                                                      "outside_allocator", "too_large"};
  return kNames[static_cast<std::size_t>(verdict)];
}

std::vector<OutOfMemory> diagnose_ooms(const History& history, const OwnFrames& own,
                                       std::optional<std::int64_t> capacity) {
  std::vector<std::pair<const TraceEntry*, std::int64_t>> failures;
  Totals totals = history.at_start;
  std::int64_t most_seen = totals.reserved;
  for (const TraceEntry& event : history.device->trace_entries) {
    history.apply(event.idx, 1, totals);
    most_seen = std::max(most_seen, totals.reserved + device_free(event));
    if (event.action == Action::Oom)
      failures.emplace_back(&event, event.device_free < 0 ? 0 : most_seen);
  }
  std::vector<OutOfMemory> ooms;
  Replay replay(history);
  for (const auto& [event, most] : std::views::reverse(failures)) {
    replay.rewind(event->idx);
    ooms.push_back(diagnose(history, own, replay.state(), *event, capacity, most));
  }
  std::ranges::reverse(ooms);
  return ooms;
}

OutOfMemory diagnose_request(const History& history, const OwnFrames& own, std::int64_t request,
                             std::optional<std::int64_t> capacity) {
  const DeviceSnapshot state = state_at(history, history.end());
  std::map<std::int64_t, std::int64_t> streams;
  for (const Segment& segment : state.segments) streams[segment.stream] += segment.total_size;
  const auto busiest =
      std::ranges::max_element(streams, {}, [](const auto& stream) { return stream.second; });
  const TraceEntry event{
      .size = request, .stream = streams.empty() ? 0 : busiest->first, .action = Action::Oom};
  return diagnose(history, own, state, event, capacity, 0);
}

}  // namespace npukit::snapshot
