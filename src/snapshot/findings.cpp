#include "snapshot/findings.h"

#include <fmt/core.h>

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

Dict categories_at(const History& history, EventIndex position) {
  const auto bytes = bytes_by_category(history, position);
  Dict json;
  for (std::size_t i = 0; i < kCategories; ++i)
    json[std::string(name_of(static_cast<Category>(i)))] = bytes[i];
  return json;
}

Dict spans_json(const History& history, std::span<const Span> spans) {
  const std::vector<SpanMemory> memory = memory_in(history, spans);
  Dict list = Dict::array();
  for (std::size_t i = 0; i < spans.size(); ++i) {
    list.push_back({{"name", spans[i].name},
                    {"number", spans[i].number},
                    {"first_event", spans[i].start},
                    {"events", spans[i].end - spans[i].start},
                    {"start_bytes", memory[i].at_start},
                    {"peak_bytes", memory[i].peak.bytes},
                    {"end_bytes", memory[i].at_end},
                    {"peak_event", event_before(memory[i].peak)}});
  }
  return list;
}

std::string why_leaks_are_unknown(std::size_t steps) {
  const std::string seen = steps == 0   ? "No annotation or stack shows the history's steps"
                           : steps == 1 ? "The history has only 1 step"
                                        : fmt::format("The history has only {} steps", steps);
  return fmt::format(
      "{}, and within a step, activations and gradients grow as a leak does. Record at least {} "
      "steps, with stacks. If there were more, mark each with record_function(\"step\").",
      seen, kStepsToRuleOutLeaks);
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
          {"categories", categories_at(history, history.end())},
          {"peak_categories", categories_at(history, history.peak_allocated.position)},
          {"notes", notes_on(history)}};
}

Dict steps_json(const History& history) {
  const Steps steps = find_steps(history);
  const std::vector<Span> annotations = find_annotations(history);
  std::vector<std::string> notes = notes_on(history);
  if (annotations.empty() && std::ranges::count(history.file->annotations, history.device->device,
                                                &Annotation::device) > 0) {
    notes.emplace_back(
        "The file's annotations cannot be placed: the events have no times, or all came later.");
  }
  return {{"device", history.device->device},
          {"steps_from", unless(steps.spans.empty(), steps.annotated ? "annotations" : "stacks")},
          {"step_count", steps.spans.size()},
          {"annotation_count", annotations.size()},
          {"steps", spans_json(history, steps.spans)},
          {"annotations", spans_json(history, annotations)},
          {"notes", notes}};
}

Dict leaks_json(const History& history, const OwnFrames& own, std::uint64_t min_growth,
                std::uint64_t limit) {
  const Steps steps = find_steps(history);
  std::vector<Leak> leaks = find_leaks(history, steps);
  std::erase_if(leaks,
                [&](const Leak& leak) { return std::cmp_less(leak.growth_bytes, min_growth); });
  const bool unknown = leaks.empty() && steps.spans.size() < kStepsToRuleOutLeaks;
  const auto shown = std::span(leaks).first(std::min<std::uint64_t>(leaks.size(), limit));
  return {{"device", history.device->device},
          {"verdict", unknown         ? "cannot_tell"
                      : leaks.empty() ? "no_leak"
                                      : "leak"},
          {"reason", unless(!unknown, why_leaks_are_unknown(steps.spans.size()))},
          {"events", history.end()},
          {"steps", steps.spans.size()},
          {"leak_count", leaks.size()},
          {"leaks", json_list(shown, own)},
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
               {"releasable_bytes", oom.releasable_bytes},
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
