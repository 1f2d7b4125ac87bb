// npukit._snapshot: a loaded file as plain numbers and JSON text, for npukit.snapshot.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <nlohmann/json.hpp>

#include "calls.h"
#include "snapshot/findings.h"
#include "snapshot/selection.h"

namespace npukit::python {
namespace {

using namespace snapshot;

Dict event_or_none(std::optional<EventIndex> event) { return event ? Dict(*event) : Dict(); }

// Each record has the number of its stack in place of its frames.
std::string segments_json(const DeviceSnapshot& device, const Tables& tables) {
  const auto record_of = [&](auto entity, std::optional<EventIndex> born,
                             std::optional<EventIndex> died) {
    const StackId stack = std::exchange(entity.frames, kNoStack);
    Dict record = entity.to_dict(tables);
    record["origin"] = {stack, event_or_none(born), event_or_none(died)};
    return record;
  };
  Dict list = Dict::array();
  for (Segment segment : device.segments) {
    const std::vector<Block> blocks = std::exchange(segment.blocks, {});
    Dict record =
        record_of(segment, segment.alloc_or_map_event_idx, segment.free_or_unmap_event_idx);
    for (const Block& block : blocks)
      record["blocks"].push_back(record_of(block, block.alloc_event_idx, block.free_event_idx));
    list.push_back(std::move(record));
  }
  return json_text(list);
}

template <typename Cell>
nb::bytes column(const DeviceSnapshot& device, Cell TraceEntry::* field) {
  std::vector<Cell> cells;
  cells.reserve(device.trace_entries.size());
  for (const TraceEntry& event : device.trace_entries) cells.push_back(event.*field);
  return nb::bytes(cells.data(), cells.size() * sizeof(Cell));
}

nb::object text(std::string_view bytes) {
  return nb::steal(
      PyUnicode_DecodeUTF8(bytes.data(), static_cast<Py_ssize_t>(bytes.size()), "replace"));
}

void bind_file(nb::module_& module) {
  nb::class_<Snapshot>(module, "File")
      .def("devices",
           [](const Snapshot& file) {
             return to_list(file.devices, [](const DeviceSnapshot& d) { return d.device; });
           })
      .def("has_host", [](const Snapshot& file) { return file.host.has_value(); })
      .def(
          "device",
          [](const Snapshot& file, int number) {
            static const DeviceSnapshot empty;
            const DeviceSnapshot* found = file.find_device(number);
            return found != nullptr ? found : &empty;
          },
          nb::rv_policy::reference_internal)
      .def("stack",
           [](const Snapshot& file, StackId stack) {
             if (stack >= file.tables.stacks.size()) throw nb::index_error("no such stack");
             return to_list(file.tables.stacks[stack], std::identity());
           })
      .def("frame",
           [](const Snapshot& file, FrameId frame) {
             return json_text(file.tables.stacks.frames().at(frame).to_dict());
           })
      .def("details",
           [](const Snapshot& file, std::uint32_t number) {
             if (number >= file.tables.details.size()) throw nb::index_error("no such details");
             return json_text(TraceEntry{.details = number}.to_dict(file.tables));
           })
      .def("segments",
           [](const Snapshot& file, const DeviceSnapshot& device) {
             return segments_json(device, file.tables);
           })
      .def("annotations",
           [](const Snapshot& file) {
             return to_list(file.annotations, [](const Annotation& note) {
               return nb::make_tuple(text(note.name), note.start, note.device, note.time_us);
             });
           })
      .def_ro("allocator_settings", &Snapshot::allocator_settings);

  module.def("load",
             [](const nb::bytes& path, std::uint64_t max_unpacked, const std::string& encoding) {
               const std::string name(path.c_str(), path.size());
               if (name.find('\0') != std::string::npos)
                 throw nb::value_error("embedded null byte");
               return unwrap(without_gil([&] { return load(name, {}, max_unpacked, encoding); }));
             });
  module.def("parse",
             [](const nb::bytes& content, std::uint64_t max_unpacked, const std::string& encoding) {
               const std::string_view bytes(content.c_str(), content.size());
               return unwrap(without_gil([&] { return parse(bytes, max_unpacked, encoding); }));
             });
  module.attr("HOST") = kHost;
  module.attr("DEFAULT_MAX_UNPACKED") = kDefaultMaxUnpacked;
  nb::list actions;
  for (int code = 0; code <= static_cast<int>(Action::Unknown); ++code)
    actions.append(text(name_of(static_cast<Action>(code))));
  module.attr("ACTIONS") = nb::tuple(actions);
}

void bind_device(nb::module_& module) {
  nb::class_<DeviceSnapshot>(module, "Device")
      .def("__len__", [](const DeviceSnapshot& device) { return device.trace_entries.size(); })
      .def("event",
           [](const DeviceSnapshot& device, std::size_t index) {
             const TraceEntry& e = device.trace_entries.at(index);
             return nb::make_tuple(static_cast<int>(e.action), e.addr, e.size, e.stream,
                                   e.device_free, e.time_us, e.frames, e.details);
           })
      .def("columns", [](const DeviceSnapshot& device) {
        nb::dict columns;
        columns["action"] = nb::make_tuple(column(device, &TraceEntry::action), "uint8");
        columns["stack"] = nb::make_tuple(column(device, &TraceEntry::frames), "uint32");
        for (const auto& [name, field] : {std::pair("addr", &TraceEntry::addr),
                                          {"size", &TraceEntry::size},
                                          {"stream", &TraceEntry::stream},
                                          {"device_free", &TraceEntry::device_free},
                                          {"time_us", &TraceEntry::time_us}}) {
          columns[name] = nb::make_tuple(column(device, field), "int64");
        }
        return columns;
      });
}

void bind_history(nb::module_& module) {
  nb::class_<History>(module, "History")
      .def(nb::init<const Snapshot&, const DeviceSnapshot&>(), nb::keep_alive<1, 2>(),
           nb::keep_alive<1, 3>())
      .def_ro("mismatch_count", &History::mismatch_count)
      .def("mismatches",
           [](const History& history) {
             return to_list(history.mismatches,
                            [](const Mismatch& m) { return nb::make_tuple(m.event, m.message); });
           })
      .def("block_of",
           [](const History& history, EventIndex event) -> nb::object {
             if (event < 0 || event >= history.end()) throw nb::index_error("no such event");
             const BlockLife* block = history.block_of(event);
             if (block == nullptr) return nb::none();
             const EventIndex died = block->life.died == kAfterTrace ? -1 : block->life.died;
             return nb::make_tuple(block->size, block->requested_size, block->frames,
                                   block->free_requested < event, block->life.born, died);
           })
      .def("totals",
           [](const History& history) {
             std::vector<Totals> rows(history.block_of_event.size());
             Totals totals = history.at_start;
             for (EventIndex event = 0; Totals& row : rows) {
               history.apply(event++, 1, totals);
               row = totals;
             }
             return nb::bytes(rows.data(), rows.size() * sizeof(Totals));
           })
      .def("summary", [](const History& history) { return json_text(summary_json(history)); })
      .def("steps", [](const History& history) { return json_text(steps_json(history)); })
      .def("position",
           [](const History& history, const std::string& at) {
             return unwrap(unwrap(Moment::parse(at)).position_in(history));
           })
      .def("holders",
           [](const History& history, const std::string& at, const std::string& by,
              const std::string& own_path) {
             const OwnFrames own(history.tables().stacks, own_path);
             const Grouping grouping = unwrap(parse_grouping(by));
             const EventIndex position = unwrap(unwrap(Moment::parse(at)).position_in(history));
             return json_text(
                 json_list(holders(state_at(history, position), grouping, own), grouping, own));
           })
      .def(
          "ooms",
          [](const History& history, std::optional<std::int64_t> capacity,
             std::optional<std::int64_t> request, const std::string& own_path) {
            const OwnFrames own(history.tables().stacks, own_path);
            std::vector<OutOfMemory> ooms = diagnose_ooms(history, own, capacity);
            if (request) {
              OutOfMemory asked = diagnose_request(history, own, *request, capacity);
              if (!asked.fits) ooms.push_back(std::move(asked));
            }
            return json_text(json_list(ooms, own));
          },
          nb::arg("capacity").none(), nb::arg("request").none(), nb::arg("own_path"))
      .def("leaks", [](const History& history, const std::string& own_path) {
        return json_text(
            leaks_json(history, OwnFrames(history.tables().stacks, own_path), 0, UINT64_MAX));
      });

  nb::class_<Replay>(module, "Replay")
      .def(nb::init<const History&>(), nb::keep_alive<1, 2>())
      .def_prop_ro("position", &Replay::position)
      .def("rewind", [](Replay& replay, EventIndex position) { replay.rewind(position); })
      .def("totals",
           [](const Replay& replay) {
             return nb::make_tuple(replay.totals().reserved, replay.totals().allocated,
                                   replay.totals().active);
           })
      .def("state", &Replay::state);
}

}  // namespace
}  // namespace npukit::python

NB_MODULE(_snapshot, module) {
  npukit::python::bind_device(module);
  npukit::python::bind_file(module);
  npukit::python::bind_history(module);
}
