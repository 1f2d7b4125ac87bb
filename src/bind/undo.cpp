#include <algorithm>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "bind/family.h"
#include "bind/journal_folder.h"

namespace npukit::bind {
namespace {

void restore_threads(const Journal& journal, const std::vector<Journal>& all, UndoReport& report) {
  const auto earlier = [&](const Thread& thread) -> std::optional<Role> {
    const char* role = role_of(thread, journal.plan).name;
    const auto recorded = journal.threads.find({thread.id, thread.started});
    if (recorded != journal.threads.end()) return Role{role, recorded->second};
    // A later thread inherited its mask from the binding, unless it has left the pool by itself.
    if (difference(thread.cpus, journal.given).empty()) return Role{role, journal.inherited};
    return std::nullopt;
  };
  for (const pid_t pid : processes_of(journal, all)) {
    const Status restored = settle_threads(pid, earlier, report.changes);
    if (!restored) report.failures.push_back(restored.error().message);
  }
}

void restore_shared(const Shared& item, const std::vector<Journal>& staying, UndoReport& report) {
  for (const Journal& other : staying) {
    if (!other.claims(item) || !other.is_running()) continue;
    report.skipped.push_back({item.title(), fmt::format("process {} still uses it", other.pid)});
    return;
  }
  const auto current = item.current();
  if (!current) {
    report.skipped.push_back({item.title(), "it no longer exists"});
  } else if (*current != item.before) {
    if (const Status moved = item.move_to(item.before)) {
      report.changes.push_back(item.change(*current, item.before));
    } else {
      report.failures.push_back(fmt::format("{}: {}", item.title(), moved.error().message));
    }
  }
}

}  // namespace

Result<UndoReport> undo(std::optional<pid_t> pid) {
  NPUKIT_ASSIGN(const JournalFolder folder, JournalFolder::lock());
  const JournalFolder::Contents contents = folder.read();
  const auto is_chosen = [&](const Journal& journal) { return !pid || journal.pid == *pid; };
  std::vector<Journal> staying = contents.journals;
  std::erase_if(staying, is_chosen);

  UndoReport report;
  if (!pid || staying.size() == contents.journals.size()) report.failures = contents.problems;
  for (const Journal& journal : contents.journals) {
    if (!is_chosen(journal)) continue;
    const std::string process = fmt::format("process {}", journal.pid);
    const std::size_t earlier_failures = report.failures.size();
    if (!journal.is_from_this_boot()) {
      report.skipped.push_back({process, "its journal is from before the last reboot"});
      folder.remove(journal);
      continue;
    }
    const bool running = journal.is_running();
    if (running) {
      restore_threads(journal, contents.journals, report);
    } else {
      report.skipped.push_back({process, "it has ended; whatever has its pid now is left alone"});
    }
    for (const Shared& item : journal.shared) restore_shared(item, staying, report);
    if (report.failures.size() != earlier_failures) continue;
    if (running) report.pids.push_back(journal.pid);
    folder.remove(journal);
  }
  return report;
}

}  // namespace npukit::bind
