#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/errors.h"
#include "base/text.h"
#include "profile/read/step_marks.h"
#include "profile/read/task_kinds.h"
#include "profile/read/timeline.h"

namespace npukit::profile {
namespace {

constexpr std::string_view kHardware = "Ascend Hardware";

std::optional<std::int64_t> number_in(std::string_view name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  return parse_integer<std::int64_t>(name.substr(prefix.size()));
}

bool is_slice(const Event& event) { return event.phase == "X" && event.duration.value_or(-1) >= 0; }

// What a timeline shows of one profiled process.
struct Traced {
  Process process;
  std::size_t devices = 0;
  bool is_profiled = false;  // A joined trace also has processes with only the store's spans.
  std::set<std::optional<int>> devices_with_tasks;
  HostSteps steps;
};

// A "process" of the trace, which is one row of tracks in a viewer.
struct Track {
  enum class Kind { Other, Hardware, Communication, Host };

  Kind kind = Kind::Other;
  Traced* owner = nullptr;
  std::optional<int> named_device;
  std::set<std::string> collective_threads;
};

// Names may come after their events, so a first pass learns them, and a second gives the entries.
class TimelineReader {
 public:
  TimelineReader(Detail detail, const Visit& visit) : detail_(detail), visit_(visit) {}

  void learn(const Event& event) {
    if (event.phase == "M" && event.name == "process_name") {
      name_track(track_of(event.process), event.given_name);
    } else if (event.phase == "M" && event.name == "thread_name") {
      if (event.given_name.find("Communication") == std::string::npos) return;
      track_of(event.process).collective_threads.insert(event.thread);
    } else if (const auto id = number_in(event.name, "ProfilerStep#")) {
      if (is_slice(event) && event.start) host_steps_.emplace_back(*id, event);
    }
  }

  void end_learning() {
    for (const auto& [id, event] : host_steps_) {
      track_of(event.process)
          .owner->steps.add_step(id, *event.start, *event.start + *event.duration);
    }
  }

  void read(const Event& event) {
    if (is_slice(event)) {
      read_slice(event, track_of(event.process));
    } else if (event.category == "async_npu" && event.start && !host_steps_.empty()) {
      read_launch(event);
    } else if (event.phase == "M" && event.name == kListedTimeEvent) {
      read_listed_time(event);
    } else if (event.phase == "M" && event.name == kMissingEvent) {
      missing_.push_back(event.given_name);
    }
  }

  Status finish(const std::string& path, Notes& notes) {
    for (std::string& warning : missing_) notes.missing(std::move(warning));
    for (const auto& [label, traced] : traced_) {
      NPUKIT_TRY(traced.steps.visit_all(path, traced.process, traced.devices_with_tasks, visit_));
      if (!label.empty() && traced.is_profiled && traced.devices_with_tasks.empty()) {
        notes.missing(fmt::format("{}: {} has no device tasks", path, label));
      }
    }
    return {};
  }

 private:
  Track& track_of(const std::string& id) {
    Track& track = tracks_[id];
    if (track.owner == nullptr) track.owner = &traced_[""];
    return track;
  }

  // `npukit profile trace` writes names such as "rank 3: Ascend Hardware 1".
  void name_track(Track& track, std::string_view name) {
    if (track.kind != Track::Kind::Other) return;
    if (const std::size_t colon = name.rfind(": "); colon != std::string_view::npos) {
      const std::string label(name.substr(0, colon));
      track.owner = &traced_[label];
      track.owner->process = {label, number_in(label.substr(0, label.find(':')), "rank ")};
      name.remove_prefix(colon + 2);
    }
    track.named_device = number_in(name, "Ascend Hardware ");
    if (name == kHardware || track.named_device) {
      track.kind = Track::Kind::Hardware;
      ++track.owner->devices;
      has_hardware_ = true;
    }
    if (name == "CANN") track.kind = Track::Kind::Host;
    if (is_communication(name)) track.kind = Track::Kind::Communication;
    track.owner->is_profiled |= track.kind != Track::Kind::Other || name == "Python";
  }

  static std::optional<int> device_of(const Event& event, const Track& track) {
    if (track.named_device || track.owner->devices <= 1) return track.named_device;
    return parse_integer<std::uint64_t>(event.process).value_or(0) & kDeviceBits;
  }

  // Nothing unless the event is a kernel or a collective.
  [[nodiscard]] std::optional<std::string_view> core_of(const Event& event,
                                                        const Track& track) const {
    const bool is_collective = track.collective_threads.contains(event.thread);
    if (track.kind == Track::Kind::Communication) {
      return is_collective ? std::optional<std::string_view>("COMMUNICATION") : std::nullopt;
    }
    // In a file that is cut off before the names, only the hardware's events have a task type.
    if (has_hardware_ && track.kind != Track::Kind::Hardware) return std::nullopt;
    // Only our own trace gives an operator type, and only to operators.
    if (!event.op_type.empty()) return event.task_type;
    if (is_communication(event.task_type) || !is_operator_task(event.task_type, event.name)) {
      return std::nullopt;
    }
    return event.task_type;
  }

  void read_slice(const Event& event, Track& track) {
    Entry entry{.name = event.name,
                .stream = event.thread,
                .process = &track.owner->process,
                .device = device_of(event, track),
                .start = event.start.value_or(-1) >= 0 ? event.start : std::nullopt,
                .time = *event.duration,
                .longest = *event.duration};
    if (track.kind == Track::Kind::Host) {
      const std::size_t mark = entry.name.find('@');  // As in "AscendCL@aclrtMemcpy".
      entry.content = Content::HostCalls;
      entry.core = entry.name.substr(0, mark == std::string_view::npos ? 0 : mark);
      entry.name.remove_prefix(mark + 1);
    } else if (const auto core = core_of(event, track)) {
      entry.core = *core;
      entry.op_type = event.op_type;
      if (detail_ >= Detail::Shapes) entry.shapes = event.shapes;
      track.owner->devices_with_tasks.insert(entry.device);
    } else {
      auto step = number_in(event.name, "Iteration ");
      if (!step) step = number_in(event.name, "Step ");
      if (!step || track.kind != Track::Kind::Hardware) return;
      entry.content = Content::Steps;
      entry.step = *step;
    }
    visit_(entry);
  }

  void read_listed_time(const Event& event) {
    const auto time_in = [](const std::string& text) {
      return std::clamp<Nanoseconds>(parse_integer<Nanoseconds>(text).value_or(0), 0, kMaxTime);
    };
    visit_({.content = Content::ListedTime,
            .name = event.given_name,
            .process = &track_of(event.process).owner->process,
            .time = time_in(event.listed_wait),
            .longest = time_in(event.listed_transit)});
  }

  // A flow leads from an operator's call to its task. Either end may come first in the file.
  void read_launch(const Event& event) {
    const auto [other, is_first] = open_flows_.try_emplace(event.id, *event.start);
    if (is_first) return;
    const bool is_task = event.phase == "f";
    track_of(event.process)
        .owner->steps.add_launch(is_task ? other->second : *event.start,
                                 is_task ? *event.start : other->second);
    open_flows_.erase(other);
  }

  Detail detail_;
  const Visit& visit_;
  std::map<std::string, Traced> traced_;  // By label.
  std::map<std::string, Track> tracks_;   // By process id.
  bool has_hardware_ = false;
  std::vector<std::string> missing_;
  std::vector<std::pair<std::int64_t, Event>> host_steps_;
  std::unordered_map<std::string, Nanoseconds> open_flows_;
};

}  // namespace

Status read_timeline(const File& file, Detail detail, Notes& notes, const Visit& visit) {
  TimelineReader reader(detail, visit);
  NPUKIT_TRY(read_events(file, notes, [&](const Event& event) { reader.learn(event); }));
  reader.end_learning();
  NPUKIT_TRY(read_events(file, notes, [&](const Event& event) { reader.read(event); }));
  return reader.finish(file.path, notes);
}

}  // namespace npukit::profile
