#include "snapshot/findings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace npukit::snapshot {
namespace {

template <typename T>
Dict unless(bool absent, const T& value) {
  return absent ? Dict() : Dict(value);
}

Dict event_before(const Peak& peak) { return unless(peak.position == 0, peak.position - 1); }

Dict holding_of(const Holder& holder) {
  return {{"label", holder.label}, {"bytes", holder.bytes}, {"blocks", holder.blocks}};
}

void add_origin(Dict& json, StackId stack, const OwnFrames& own) {
  const std::vector<Frame>& frames = own.stacks().frames();
  json["frame"] = own.of(stack) ? frames[*own.of(stack)].to_dict() : Dict();
  Dict& list = json["frames"] = Dict::array();
  for (const FrameId frame : own.stacks()[stack]) list.push_back(frames[frame].to_dict());
}

}  // namespace

double stranded_share(const Fragmentation& free, const DeviceSnapshot& device) {
  return static_cast<double>(free.stranded_bytes) /
         static_cast<double>(std::max<std::int64_t>(device.total_reserved, 1));
}

std::int64_t count_ooms(const DeviceSnapshot& device) {
  return std::ranges::count(device.trace_entries, Action::Oom, &TraceEntry::action);
}

Dict summary_json(const History& history) {
  const DeviceSnapshot& device = *history.device;
  const Fragmentation free = fragmentation_of(device);
  return {{"device", device.device},
          {"segments", device.segments.size()},
          {"events", device.trace_entries.size()},
          {"reserved_bytes", device.total_reserved},
          {"allocated_bytes", device.total_allocated},
          {"active_bytes", device.total_activated},
          {"peak_reserved_bytes", history.peak_reserved.bytes},
          {"peak_allocated_bytes", history.peak_allocated.bytes},
          {"peak_active_bytes", history.peak_active.bytes},
          {"peak_reserved_event", event_before(history.peak_reserved)},
          {"peak_allocated_event", event_before(history.peak_allocated)},
          {"free_bytes", free.free_bytes},
          {"largest_free_block_bytes", free.largest_free_block},
          {"stranded_bytes", free.stranded_bytes},
          {"rounding_bytes", free.rounding_bytes},
          {"fragmentation", stranded_share(free, device)},
          {"oom_events", count_ooms(device)},
          {"mismatches", history.mismatch_count},
          {"backend", history.from_npu ? "npu" : "cuda"},
          {"notes", notes_on(history)}};
}

Dict to_json(const Holder& holder, Grouping grouping, const OwnFrames& own) {
  Dict json = holding_of(holder);
  if (grouping == Grouping::Stream || grouping == Grouping::Pool) {
    json["reserved_bytes"] = holder.reserved_bytes;
  } else {
    add_origin(json, holder.stack, own);
  }
  return json;
}

Dict to_json(const OutOfMemory& oom, const OwnFrames& own) {
  Dict holders = Dict::array();
  for (const Holder& holder : oom.holders) holders.push_back(holding_of(holder));
  Dict json = {{"event", unless(oom.event.idx < 0, oom.event.idx)},
               {"verdict", name_of(oom.verdict)},
               {"requested_bytes", oom.event.size},
               {"stream", oom.event.stream},
               {"device_free_bytes", unless(oom.event.device_free < 0, oom.event.device_free)},
               {"reserved_bytes", oom.totals.reserved},
               {"allocated_bytes", oom.totals.allocated},
               {"free_bytes", oom.free_bytes},
               {"largest_free_block_bytes", oom.largest_free_block},
               {"other_stream_bytes", oom.other_stream_bytes},
               {"other_pool_bytes", oom.other_pool_bytes},
               {"pending_bytes", oom.pending_bytes},
               {"outside_bytes", unless(!oom.outside_bytes, oom.outside_bytes.value_or(0))},
               {"explanation", oom.explanation},
               {"setting", unless(oom.setting.empty(), oom.setting)},
               {"advice", oom.advice},
               {"holders", std::move(holders)},
               {"label", own.text(oom.event.frames)}};
  add_origin(json, oom.event.frames, own);
  return json;
}

Dict to_json(const Leak& leak, const OwnFrames& own) {
  Dict json = {{"label", own.text(leak.stack)},   {"growth_bytes", leak.growth_bytes},
               {"live_bytes", leak.live_bytes},   {"rises", leak.rises},
               {"first_event", leak.first_event}, {"last_event", leak.last_event}};
  add_origin(json, leak.stack, own);
  return json;
}

std::string json_text(const Dict& json) {
  return json.dump(-1, ' ', false, Dict::error_handler_t::replace);
}

}  // namespace npukit::snapshot
