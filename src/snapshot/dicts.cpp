// The entities as PyTorch's records, and back.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "npukit/snapshot.h"
#include "snapshot/allocator_rules.h"

namespace npukit::snapshot {
namespace {

constexpr std::int64_t kZero = 0;
constexpr std::int64_t kAbsent = -1;

const Dict& list_at(const Dict& dict, const char* key) {
  static const Dict empty = Dict::array();
  return dict.contains(key) ? dict[key] : empty;
}

StackId read_frames(const Dict& dict, Tables& tables) {
  std::vector<FrameId> frames;
  for (const Dict& frame : list_at(dict, "frames")) {
    frames.push_back(tables.stacks.add_frame(Frame::from_dict(frame)));
  }
  return tables.stacks.add_stack(frames);
}

template <typename Records, typename... Context>
Dict list_of(const Records& records, const Context&... context) {
  Dict list = Dict::array();
  for (const auto& record : records) list.push_back(record.to_dict(context...));
  return list;
}

Dict frames_of(StackId stack, const Tables& tables) {
  Dict list = Dict::array();
  for (const FrameId id : tables.stacks[stack])
    list.push_back(tables.stacks.frames()[id].to_dict());
  return list;
}

}  // namespace

Frame Frame::from_dict(const Dict& dict) {
  Frame frame{dict.value("filename", ""), dict.value("line", kAbsent), dict.value("name", "")};
  frame.unsigned_line =
      frame.line < 0 && dict.contains("line") && dict["line"].is_number_unsigned();
  for (const auto& field : dict.items()) {
    if (field.key().starts_with("fx_") && field.value().is_string())
      frame.extra[field.key()] = field.value();
  }
  return frame;
}

Dict Frame::to_dict() const {
  Dict dict = {{"filename", filename}, {"line", line}, {"name", name}};
  if (unsigned_line) dict["line"] = static_cast<std::uint64_t>(line);
  for (const auto& [key, value] : extra) dict[key] = value;
  return dict;
}

TraceEntry TraceEntry::from_dict(const Dict& dict, Tables& tables) {
  const std::string name = dict.value("action", "unknown");
  TraceEntry event{.addr = dict.value("addr", name == "oom" ? kAbsent : kZero),
                   .size = dict.value("size", kZero),
                   .stream = dict.value("stream", kZero),
                   .device_free = dict.value("device_free", kAbsent),
                   .time_us = dict.value("time_us", kAbsent),
                   .frames = read_frames(dict, tables),
                   .action = action_named(name)};
  EventDetails details;
  if (event.action == Action::Unknown) details.action = name;
  if (dict.contains("pool_id")) details.pool_id = dict["pool_id"].get<PoolId>();
  if (dict.contains("compile_context")) details.compile_context = dict.value("compile_context", "");
  if (dict.contains("user_metadata")) details.user_metadata = dict.value("user_metadata", "");
  if (dict.contains("category")) details.category = dict.value("category", "");
  if (!details.action.empty() || details.category || details.pool_id || details.compile_context ||
      details.user_metadata) {
    event.details = static_cast<std::uint32_t>(tables.details.size());
    tables.details.push_back(std::move(details));
  }
  return event;
}

Dict TraceEntry::to_dict(const Tables& tables) const {
  Dict dict = {{"action", action_name(tables)}};
  if (addr >= 0) dict["addr"] = addr;
  dict["size"] = size;
  dict["stream"] = stream;
  if (device_free >= 0) dict["device_free"] = device_free;
  if (time_us >= 0) dict["time_us"] = time_us;
  const EventDetails& more = tables.details[details];
  if (more.pool_id) dict["pool_id"] = *more.pool_id;
  if (more.compile_context) dict["compile_context"] = *more.compile_context;
  if (more.user_metadata) dict["user_metadata"] = *more.user_metadata;
  if (more.category) dict["category"] = *more.category;
  dict["frames"] = frames_of(frames, tables);
  return dict;
}

Block Block::from_dict(const Dict& dict, Tables& tables) {
  const Dict& history = list_at(dict, "history");
  const Dict& origin = history.empty() ? dict : history.at(0);
  const std::int64_t size = dict.value("size", kZero);
  return {.size = size,
          .requested_size = dict.value("requested_size", origin.value("real_size", size)),
          .address = dict.value("address", kAbsent),
          .state = state_named(dict.value("state", "")).value_or(BlockState::Inactive),
          .frames = read_frames(dict.contains("frames") ? dict : origin, tables)};
}

Dict Block::to_dict(const Tables& tables) const {
  return {{"address", address},
          {"size", size},
          {"requested_size", requested_size},
          {"state", name_of(state)},
          {"frames", frames_of(frames, tables)}};
}

Segment Segment::from_dict(const Dict& dict, Tables& tables, bool ignore_inactive_blocks) {
  Segment segment{.address = dict.value("address", kAbsent),
                  .total_size = dict.value("total_size", kZero),
                  .stream = dict.value("stream", kZero),
                  .device = dict.value("device", 0),
                  .frames = read_frames(dict, tables),
                  .is_expandable = dict.value("is_expandable", false),
                  .segment_pool_id = dict.value("segment_pool_id", PoolId{})};
  segment.segment_type = type_named(dict.value("segment_type", ""), segment);
  for (const Dict& block : list_at(dict, "blocks"))
    append_block(segment, Block::from_dict(block, tables));
  segment.allocated_size = dict.value("allocated_size", segment.allocated_size);
  segment.active_size = dict.value("active_size", segment.active_size);
  segment.requested_size = dict.value("requested_size", segment.requested_size);
  if (ignore_inactive_blocks) {
    std::erase_if(segment.blocks, [](const Block& b) { return b.state == BlockState::Inactive; });
  }
  return segment;
}

Dict Segment::to_dict(const Tables& tables) const {
  return {{"device", device},
          {"address", address},
          {"total_size", total_size},
          {"allocated_size", allocated_size},
          {"active_size", active_size},
          {"requested_size", requested_size},
          {"stream", stream},
          {"segment_type", name_of(segment_type)},
          {"segment_pool_id", segment_pool_id},
          {"is_expandable", is_expandable},
          {"frames", frames_of(frames, tables)},
          {"blocks", list_of(blocks, tables)}};
}

DeviceSnapshot DeviceSnapshot::from_dict(const Dict& dict, int device, Tables& tables,
                                         bool ignore_inactive_blocks) {
  DeviceSnapshot snapshot{.device = device};
  const bool is_host = device == kHost;
  for (const Dict& segment :
       dict.is_array() ? dict : list_at(dict, is_host ? "host_segments" : "segments")) {
    if (segment.value("device", is_host && !dict.is_array() ? kHost : 0) != device) continue;
    snapshot.segments.push_back(Segment::from_dict(segment, tables, ignore_inactive_blocks));
    snapshot.segments.back().device = device;
  }
  const Dict& traces = list_at(dict, "device_traces");
  if (const auto index = static_cast<std::size_t>(device); is_host || index < traces.size()) {
    for (const Dict& event : is_host ? list_at(dict, "host_traces") : traces[index])
      snapshot.trace_entries.push_back(TraceEntry::from_dict(event, tables));
  }
  snapshot.recount();
  return snapshot;
}

Dict DeviceSnapshot::to_dict(const Tables& tables) const {
  if (device == kHost) {
    return {{"segments", Dict::array()},
            {"host_segments", list_of(segments, tables)},
            {"host_traces", list_of(trace_entries, tables)}};
  }
  Dict traces(static_cast<std::size_t>(std::max(device, 0)), Dict::array());
  traces.push_back(list_of(trace_entries, tables));
  return {{"segments", list_of(segments, tables)}, {"device_traces", std::move(traces)}};
}

}  // namespace npukit::snapshot
