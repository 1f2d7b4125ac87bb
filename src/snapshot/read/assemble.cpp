// From a file's values to its segments, traces and settings, in every layout that PyTorch has had.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "snapshot/allocator_rules.h"
#include "snapshot/read/document.h"

namespace npukit::snapshot {
namespace {

constexpr std::int64_t kMaxDevice = 4095;
// Searching this many items costs as much of the budget as reading one record.
constexpr std::size_t kItemsPerRecord = 32;
constexpr std::size_t kMaxEvents = 2'000'000'000;

class Assembler {
 public:
  Assembler(Document& document, std::uint64_t input_bytes)
      : document_(document), budget_(input_bytes) {}

  Snapshot run(Value root) {
    const Value segments = root.kind() == Kind::List ? root : field(root, "segments");
    const Value traces = field(root, "device_traces");
    const Value host_segments = field(root, "host_segments");
    if (!segments && !traces && !host_segments)
      refuse("is {}, not a memory snapshot: it has no 'segments' or 'device_traces'", guess(root));
    Snapshot snapshot;
    // It goes first, because a device's trace may take over the document's events.
    snapshot.host = read_host(host_segments, field(root, "host_traces"));
    for (const Value record : list(segments, "segments")) {
      Segment segment = read_segment(record, checked_device(field(record, "device")));
      devices_[segment.device].segments.push_back(std::move(segment));
    }
    const auto lists = list(traces, "device_traces");
    for (std::size_t device = 0; device < lists.size(); ++device) {
      const auto events = list(lists[device], "device_traces");
      if (events.empty()) continue;
      read_trace(events, devices_[checked_device({Kind::Int, device})].trace_entries,
                 std::ranges::count(lists, Value(Kind::List, 0)) + 1 == std::ssize(lists));
    }

    for (auto& [number, device] : devices_) {
      device.device = number;
      device.recount();
      snapshot.devices.push_back(std::move(device));
    }
    for (const Value note : list(field(root, "external_annotations"), "external_annotations")) {
      const std::string_view name = text(note, "name");
      spend(name.size() / 1024);
      document_.charge(2 * sizeof(Annotation) + name.size());
      snapshot.annotations.push_back({std::string(name), text(note, "stage") == "START",
                                      static_cast<int>(integer(note, "device", 0)),
                                      integer(note, "time_us", 0)});
    }
    if (const Value settings = field(root, "allocator_settings"); settings.kind() == Kind::Map) {
      snapshot.allocator_settings =
          as_json(settings).dump(-1, ' ', false, Dict::error_handler_t::replace);
    }
    snapshot.tables = std::move(document_.tables);
    return snapshot;
  }

 private:
  [[nodiscard]] std::string_view guess(Value root) {
    if (field(root, "traceEvents")) return "a profiler trace";
    if (root.kind() == Kind::WideUnsigned || root.kind() == Kind::Float)
      return "probably a model checkpoint in torch.save's old format";
    return "some other data";
  }

  void spend(std::size_t records) {
    if (records > budget_)
      refuse(
          "repeats shared records until they outnumber its bytes, which no allocator's snapshot "
          "does");
    budget_ -= records;
  }

  // Keeps every later sum of sizes within 64 bits.
  std::int64_t counted(std::int64_t size) {
    all_bytes_ += size;
    if (all_bytes_ > std::int64_t{1} << 61) refuse("has sizes that add up to more than 2^61");
    return size;
  }

  // Finding a field takes as long as the record is wide, and a file can share a wide one.
  std::span<const Value> fields(Value record) {
    spend(document_.items(record).size() / kItemsPerRecord);
    return document_.items(record);
  }
  Value field(Value record, std::string_view key) {
    fields(record);
    return document_.field(record, key);
  }

  std::span<const Value> list(Value value, std::string_view name) {
    if (value && value.kind() != Kind::List)
      refuse("is not a memory snapshot: '{}' has something else where a list belongs", name);
    spend(document_.items(value).size());
    return document_.items(value);
  }

  [[nodiscard]] std::string_view text(Value record, std::string_view key) {
    return document_.text_of(field(record, key));
  }
  [[nodiscard]] std::int64_t integer(Value record, std::string_view key, std::int64_t absent) {
    return document_.integer_of(field(record, key), key, absent);
  }
  [[nodiscard]] std::int64_t size(Value record, std::string_view key, std::int64_t absent) {
    return document_.size_of(field(record, key), key, absent);
  }

  void require(Value record, std::string_view kind, std::string_view key) {
    if (!field(record, key))
      refuse("is not a memory snapshot: one of its {}s has no '{}'", kind, key);
  }

  [[nodiscard]] int checked_device(Value value) const {
    const std::int64_t device = document_.integer_of(value, "device", 0);
    if (device < 0 || device > kMaxDevice)
      refuse("names device {}, outside 0 to {}", device, kMaxDevice);
    return static_cast<int>(device);
  }

  Block read_block(Value record) {
    require(record, "block", "size");
    document_.charge(2 * sizeof(Block));
    const auto state = state_named(text(record, "state"));
    if (!state)
      refuse("has a block whose 'state' is not active_allocated, active_pending_free or inactive");
    // Old files keep the request and its stack in 'history', newest first.
    const auto history = document_.items(field(record, "history"));
    const Value origin = history.empty() ? Value() : history.front();
    const Value frames = field(record, "frames");
    const std::int64_t bytes = counted(size(record, "size", 0));
    return {
        .size = bytes,
        .requested_size = counted(size(record, "requested_size", size(origin, "real_size", bytes))),
        .address = document_.address_of(field(record, "address"), -1),
        .state = *state,
        .frames = document_.stack_of(frames ? frames : field(origin, "frames"))};
  }

  std::optional<DeviceSnapshot> read_host(Value segments, Value trace) {
    DeviceSnapshot host{.device = kHost};
    for (const Value record : list(segments, "host_segments"))
      host.segments.push_back(read_segment(record, kHost));
    read_trace(list(trace, "host_traces"), host.trace_entries, false);
    if (host.segments.empty() && host.trace_entries.empty()) return std::nullopt;
    host.recount();
    return host;
  }

  // The host's allocator never splits a segment, so one without blocks is a single block.
  Block only_block(Value record, const Segment& segment) {
    document_.charge(sizeof(Block));
    const std::int64_t allocated = size(record, "allocated_size", segment.total_size);
    const BlockState state = allocated > 0                        ? BlockState::ActiveAllocated
                             : size(record, "active_size", 0) > 0 ? BlockState::ActivePendingFree
                                                                  : BlockState::Inactive;
    return {.size = counted(segment.total_size),
            .requested_size = segment.total_size,
            .state = state,
            .frames = segment.frames};
  }

  Segment read_segment(Value record, int device) {
    document_.charge(2 * sizeof(Segment));
    require(record, "segment", "total_size");
    require(record, "segment", "address");
    Segment segment{.address = document_.address_of(field(record, "address"), 0),
                    .total_size = counted(size(record, "total_size", 0)),
                    .stream = integer(record, "stream", 0),
                    .device = device,
                    .frames = document_.stack_of(field(record, "frames")),
                    .is_expandable = field(record, "is_expandable").number() != 0,
                    .segment_pool_id = document_.pool_of(field(record, "segment_pool_id"))};
    segment.segment_type = type_named(text(record, "segment_type"), segment);
    for (const Value block : list(field(record, "blocks"), "blocks"))
      append_block(segment, read_block(block));
    if (device == kHost && !field(record, "blocks"))
      append_block(segment, only_block(record, segment));
    segment.allocated_size = counted(size(record, "allocated_size", segment.allocated_size));
    segment.active_size = counted(size(record, "active_size", segment.active_size));
    segment.requested_size = size(record, "requested_size", segment.requested_size);
    return segment;
  }

  void read_trace(std::span<const Value> records, std::deque<TraceEntry>& trace, bool only_trace) {
    if (records.size() > kMaxEvents) refuse("has more than {} events on one device", kMaxEvents);
    bool is_all_events = only_trace && records.size() == document_.events.size();
    for (std::size_t i = 0; is_all_events && i < records.size(); ++i)
      is_all_events = records[i] == Value(Kind::Event, i);
    if (is_all_events) {
      trace = std::move(document_.events);
    } else {
      document_.charge(records.size() * sizeof(TraceEntry));
      for (const Value record : records) {
        if (record.kind() != Kind::Event && record.kind() != Kind::Map)
          refuse("is not a memory snapshot: a trace holds something that is no event");
        trace.push_back(record.kind() == Kind::Event ? document_.events[record.index()]
                                                     : document_.event_from(fields(record)));
      }
    }
    for (const TraceEntry& event : trace) {
      if (event.action != Action::Oom && event.action != Action::Snapshot) counted(event.size);
    }
  }

  Dict as_json(Value value) {
    const auto items = document_.items(value);
    spend(items.size() + document_.text_of(value).size() / 16);
    document_.charge(2 * sizeof(Dict) * (items.size() + 2) + document_.text_of(value).size());
    Dict json;
    switch (value.kind()) {
      case Kind::Bool:
        return value.number() != 0;
      case Kind::Int:
      case Kind::WideInt:
      case Kind::WideUnsigned:
        return document_.integer_of(value, "setting", 0);
      case Kind::Float:
        return document_.real_of(value);
      case Kind::Text:
        return document_.text_of(value);
      case Kind::List:
        json = Dict::array();
        for (const Value item : items) json.push_back(as_json(item));
        return json;
      case Kind::Map:
        json = Dict::object();
        for (std::size_t i = 0; i < items.size(); i += 2) {
          const Dict key = as_json(items[i]);
          const std::string name = key.is_string()
                                       ? key.get<std::string>()
                                       : key.dump(-1, ' ', false, Dict::error_handler_t::replace);
          // A key within a key doubles its quotes, and each key is compared with those before it.
          spend(name.size() / 16 + json.size() / 16);
          json[name] = as_json(items[i + 1]);
        }
        return json;
      default:
        return json;
    }
  }

  Document& document_;
  std::uint64_t budget_;
  std::int64_t all_bytes_ = 0;
  std::map<int, DeviceSnapshot> devices_;
};

}  // namespace

Snapshot assemble(Document& document, Value root, std::uint64_t input_bytes) {
  return Assembler(document, input_bytes).run(root);
}

}  // namespace npukit::snapshot
