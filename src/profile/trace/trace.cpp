#include "profile/trace/trace.h"

#include <algorithm>
#include <array>
#include <memory>
#include <set>

#include "base/errors.h"
#include "base/output_file.h"
#include "profile/analysis/profile.h"
#include "profile/read/any_file.h"
#include "profile/read/discovery.h"
#include "profile/read/task_kinds.h"
#include "profile/read/text_input.h"
#include "profile/trace/lanes.h"
#include "profile/trace/task_facts.h"
#include "profile/trace/trace_writer.h"

namespace npukit::profile {
namespace {

namespace fs = std::filesystem;
using VisitEvent = std::function<void(const Event&)>;

// Files whose ids mean the same.
struct Source {
  std::string label;
  std::vector<File> files;
  Lanes lanes;
  std::shared_ptr<const TaskFacts> facts;  // Only for a profiler's timeline.
  ListedTimes listed_times;
};

// Turns the tasks of a table or a database into events: a process for each device, and a thread for
// each stream.
class TableDrawer {
 public:
  explicit TableDrawer(const VisitEvent& visit) : visit_(visit) {}

  void draw(const Entry& task) {
    const bool is_step = task.content == Content::Steps;
    if ((task.content != Content::Tasks && !is_step) || !task.start) return;
    const std::string core = clean_text(task.core);
    const std::string stream = clean_text(task.stream);
    const std::string process =
        task.device ? fmt::format("Ascend Hardware {}", *task.device) : "Ascend Hardware";
    std::string thread = stream == kUnknown ? "Compute" : "Stream " + stream;
    if (is_communication(core)) thread = "Communication";
    if (is_step) thread = "Steps";
    if (named_.emplace(process, thread).second) {
      visit_({.phase = "M", .name = "process_name", .process = process, .given_name = process});
      visit_({.phase = "M",
              .name = "thread_name",
              .process = process,
              .thread = thread,
              .given_name = thread});
    }

    std::string arguments = R"(,"args":{"Task Type":)";
    append_quoted(arguments, core);
    arguments += ',';
    append_task_facts(arguments, task);
    visit_({.phase = "X",
            .name = is_step ? fmt::format("Step {}", task.step) : clean_text(task.name),
            .process = process,
            .thread = thread,
            .start = task.start,
            .duration = task.time,
            .others = is_step ? "" : arguments + "}"});
  }

 private:
  const VisitEvent& visit_;
  std::set<std::pair<std::string, std::string>> named_;
};

Status read_source(const Source& source, Notes& notes, const VisitEvent& visit) {
  TableDrawer drawer(visit);
  const Visit draw = [&](const Entry& task) { drawer.draw(task); };
  for (const File& file : source.files) {
    Status status = file.is_timeline() ? read_events(file, notes, visit)
                                       : read_entries(file, Detail::Shapes, notes, draw);
    if (status) continue;
    if (status.error().code != ErrorCode::NotFound) return status;
    notes.missing(status.error().message);
  }
  return {};
}

// The first of two passes: chooses the files, and finds the origin and the lanes.
class Plan {
 public:
  explicit Plan(WrittenTrace& trace) : trace_(trace) {}

  Status add(const Run& run, const std::string& label) {
    constexpr std::array kBestFirst{
        FileKind::TorchTimeline, FileKind::MsprofTimeline, FileKind::TaskTimeline,
        FileKind::Table,         FileKind::KernelDetails,  FileKind::TorchDatabase,
        FileKind::OpSummary,     FileKind::MsprofDatabase, FileKind::TaskTime};
    const std::size_t events_before = trace_.events;
    const std::size_t sources_before = sources.size();
    for (const FileKind kind : kBestFirst) {
      if (trace_.events == events_before) NPUKIT_TRY(add_files(run, kind, label));
    }
    if (trace_.events != events_before) add_facts(run, std::span(sources).subspan(sources_before));
    NPUKIT_TRY(add_files(run, FileKind::Spans, label));
    if (trace_.events == events_before) {
      trace_.notes.warn(run.name + " has no timeline, and no tasks with start times");
    }
    return {};
  }

  std::vector<Source> sources;

 private:
  // `summary` takes these from other files than the timeline, so the trace must carry them.
  void add_facts(const Run& run, std::span<Source> drawn) {
    if (drawn.back().files.front().is_timeline()) {
      const auto facts = std::make_shared<TaskFacts>();
      facts->read(run, trace_.notes);
      for (Source& source : drawn) source.facts = facts;
    }
    ListedTimes& listed = drawn.back().listed_times;
    for (const FileKind kind : {FileKind::CollectivesDatabase, FileKind::CollectivesJson}) {
      if (!run.files.contains(kind) || !listed.empty() ||
          drawn.back().files.front().device != drawn.front().files.front().device)
        continue;
      if (auto times = read_collective_times(run.files.at(kind).front()))
        listed = std::move(*times);
    }
  }

  Status add_files(const Run& run, FileKind kind, const std::string& label) {
    if (!run.files.contains(kind)) return {};
    // Old layouts use the same ids for every device.
    std::map<std::optional<int>, Source> by_device;
    for (const File& file : run.files.at(kind)) {
      by_device[file.device].files.push_back(file);
      trace_.files.push_back(file.path);
    }
    for (auto& [device, source] : by_device) {
      source.label = label;
      if (device && by_device.size() > 1) source.label += fmt::format("device {}: ", *device);
      LanePlanner planner;
      NPUKIT_TRY(read_source(source, trace_.notes, [&](const Event& event) {
        planner.add(event);
        if (event.phase == "M" || !event.start) return;
        trace_.origin = trace_.events++ == 0 ? *event.start : std::min(trace_.origin, *event.start);
      }));
      source.lanes = planner.finish();
      sources.push_back(std::move(source));
    }
    return {};
  }

  WrittenTrace& trace_;
};

Event fact(const char* kind, const std::string& process, std::string_view name,
           std::string_view more = {}) {
  Event event{.phase = "M", .name = kind, .process = process, .others = R"(,"args":{"name":)"};
  append_quoted(event.others, to_utf8(name));
  event.others.append(more) += '}';
  return event;
}

void write_listed_times(const Source& source, const std::string& process, TraceWriter& writer) {
  for (const auto& [name, times] : source.listed_times) {
    for (const ListedTime& time : times) {
      const std::string more =
          fmt::format(R"(,"wait_ns":{},"transit_ns":{})", time.wait, time.transit);
      writer.add(fact(kListedTimeEvent, process, name, more), 0);
    }
  }
}

// Only all of a profile's files together show whether it is complete.
void check_complete(const std::string& path, const std::string& encoding, Notes& notes) {
  const auto profile = load_profile(path, Detail::Names, encoding);
  if (!profile || profile->notes.complete) return;
  for (const std::string& warning : profile->notes.warnings) notes.missing(warning);
}

Status write_sources(const std::vector<Source>& sources, const std::string& path,
                     WrittenTrace& trace) {
  NPUKIT_ASSIGN(const auto file, OutputFile::create(path, true));
  TraceWriter writer(file->descriptor(), path, trace.origin);
  std::string process;  // Facts go to one that exists, so that a viewer shows no empty one.
  for (const Source& source : sources) {
    writer.begin_source(source.label);
    std::size_t position = 0;
    NPUKIT_TRY(read_source(source, trace.notes, [&](const Event& event) {
      const auto lane = source.lanes.find(position++);
      if (event.phase != "M" && !event.start) return;
      const auto known = source.facts ? source.facts->added_to(event) : std::nullopt;
      writer.add(known ? *known : event, lane == source.lanes.end() ? 0 : lane->second);
      process = event.process;
    }));
    write_listed_times(source, process, writer);
  }
  if (!trace.notes.complete) {
    for (const std::string& warning : trace.notes.warnings)
      writer.add(fact(kMissingEvent, process, warning), 0);
  }
  NPUKIT_TRY(writer.finish());
  return file->commit();
}

}  // namespace

Result<WrittenTrace> write_trace(std::span<const std::string> paths, const fs::path& output,
                                 const std::string& encoding) {
  WrittenTrace trace;
  std::vector<Run> runs;
  for (const std::string& path : paths) {
    NPUKIT_ASSIGN(std::vector<Run> found, discover(path, encoding, trace.notes));
    std::ranges::move(found, std::back_inserter(runs));
  }
  NPUKIT_TRY(check_not_input(runs, output));
  Plan plan(trace);
  for (const Run& run : runs) {
    const bool by_rank = run.rank && std::ranges::count(runs, run.rank, &Run::rank) == 1;
    const std::string label = by_rank ? fmt::format("rank {}", *run.rank) : to_utf8(run.name);
    NPUKIT_TRY(plan.add(run, runs.size() > 1 ? label + ": " : ""));
  }
  if (trace.events == 0) {
    return fail(ErrorCode::NotFound, "there is nothing to draw: {}", trace.notes.warnings.front());
  }
  for (const std::string& path : paths) check_complete(path, encoding, trace.notes);
  NPUKIT_TRY(write_sources(plan.sources, output, trace));
  return trace;
}

}  // namespace npukit::profile
