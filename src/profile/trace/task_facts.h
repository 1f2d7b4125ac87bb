// What a run's table of tasks knows and its timeline does not: operator types and shapes.
#pragma once

#include <map>
#include <set>

#include "profile/read/discovery.h"
#include "profile/read/timeline.h"

namespace npukit::profile {

class TaskFacts {
 public:
  // A timeline can do without them, so a table that cannot be read gives only a warning.
  void read(const Run& run, Notes& notes);

  // The event with the facts among its arguments. Nothing unless it is a task of the table.
  [[nodiscard]] std::optional<Event> added_to(const Event& event) const;

 private:
  struct Task {
    Nanoseconds start;
    const std::string* arguments;
  };

  void add(const Entry& task);

  std::set<std::string> arguments_;
  std::map<std::string, std::vector<Task>> by_name_;  // In order of their starts.
};

// Appends the members of "args" that give a task's operator type and shapes.
void append_task_facts(std::string& json, const Entry& task);

}  // namespace npukit::profile
