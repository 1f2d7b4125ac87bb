#include "profile/trace/task_facts.h"

#include "profile/read/any_file.h"
#include "profile/read/task_kinds.h"

namespace npukit::profile {

void append_task_facts(std::string& json, const Entry& task) {
  std::string shapes = clean_text(task.shapes);
  std::erase(shapes, '"');
  json += R"("OP Type":)";
  append_quoted(json, clean_text(task.op_type));
  json += R"(,"Input Shapes":)";
  append_quoted(json, shapes);
}

void TaskFacts::add(const Entry& task) {
  if (task.content != Content::Tasks || clean_text(task.op_type) == kUnknown) return;
  std::string arguments;
  append_task_facts(arguments, task);
  by_name_[clean_text(task.name)].push_back(
      {task.start.value_or(0), &*arguments_.insert(std::move(arguments)).first});
}

void TaskFacts::read(const Run& run, Notes& notes) {
  for (const FileKind kind : {FileKind::KernelDetails, FileKind::TorchDatabase, FileKind::OpSummary,
                              FileKind::MsprofDatabase}) {
    if (!by_name_.empty() || !run.files.contains(kind)) continue;
    for (const File& file : run.files.at(kind)) {
      const Status status =
          read_entries(file, Detail::Shapes, notes, [&](const Entry& task) { add(task); });
      if (!status) notes.warn(status.error().message + "; its operator types are left out");
    }
  }
  for (auto& [name, tasks] : by_name_) std::ranges::sort(tasks, {}, &Task::start);
}

std::optional<Event> TaskFacts::added_to(const Event& event) const {
  if (event.phase != "X" || !event.start || !event.op_type.empty() ||
      is_communication(event.task_type) || !is_operator_task(event.task_type, event.name)) {
    return std::nullopt;
  }
  constexpr std::string_view kArguments = R"(,"args":{")";
  const std::size_t at = event.others.find(kArguments);
  const auto named = by_name_.find(event.name);
  if (at == std::string::npos || named == by_name_.end()) return std::nullopt;

  // The two files round a task's start differently.
  const std::vector<Task>& tasks = named->second;
  auto nearest = std::ranges::lower_bound(tasks, *event.start, {}, &Task::start);
  if (nearest == tasks.end() || (nearest != tasks.begin() && *event.start - nearest[-1].start <
                                                                 nearest->start - *event.start)) {
    --nearest;
  }
  Event known = event;
  known.others.insert(at + kArguments.size() - 1, *nearest->arguments + ',');
  return known;
}

}  // namespace npukit::profile
