#include <algorithm>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/size.h"
#include "bind/family.h"
#include "bind/journal_folder.h"
#include "bind/pages.h"
#include "bind/plan.h"

namespace npukit::bind {
namespace {

// Some pages always stray, so fewer than both of these are no finding.
constexpr std::uint64_t kToleratedRemoteBytes = 8 * kMiB;
constexpr std::uint64_t kToleratedRemotePercent = 10;

struct Worker {
  Journal journal;
  std::vector<pid_t> processes;
  std::vector<Thread> threads;
  Cpus occupied;  // Where its threads may run now.
};

Worker observe(const Journal& journal, const std::vector<Journal>& all) {
  Worker worker{journal, processes_of(journal, all)};
  for (const pid_t pid : worker.processes) {
    for (Thread& thread : threads_of(pid)) {
      worker.occupied.insert(thread.cpus.begin(), thread.cpus.end());
      worker.threads.push_back(std::move(thread));
    }
  }
  return worker;
}

void find_drift(const Worker& worker, CheckReport& report) {
  const Journal& journal = worker.journal;
  const auto drift = [&](const std::string& what, const Cpus& found, const Cpus& planned) {
    if (found == planned) return;
    report.findings.push_back({"drift", journal.pid,
                               fmt::format("{} is on CPUs {}, not {}", what, format_cpu_list(found),
                                           format_cpu_list(planned))});
  };
  for (const Thread& thread : worker.threads) {
    drift(fmt::format("thread {} ({})", thread.id, thread.name), thread.cpus,
          role_of(thread, journal.plan).cpus);
  }
  for (const Shared& item : journal.shared) {
    if (const auto cpus = item.current()) drift(item.title(), *cpus, item.after);
  }
}

void find_remote_pages(const Worker& worker, CheckedWorker& summary, CheckReport& report) {
  const int node = worker.journal.plan.numa_node;
  for (const pid_t pid : worker.processes) {
    if (const auto pages = survey_pages(pid, node)) {
      summary.private_bytes += pages->private_bytes;
      summary.remote_bytes += pages->remote_bytes;
    } else {
      report.warnings.push_back("pages were not checked: " + pages.error().message);
    }
  }
  if (summary.remote_bytes < kToleratedRemoteBytes ||
      summary.remote_bytes * 100 < summary.private_bytes * kToleratedRemotePercent) {
    return;
  }
  report.findings.push_back(
      {"remote_pages", summary.pid,
       fmt::format(
           "{} of its {} of private memory are not on node {}; `bind apply --migrate` moves them",
           format_size(summary.remote_bytes), format_size(summary.private_bytes), node)});
}

void find_overlap(const Worker& worker, const Worker& other, CheckReport& report) {
  const Cpus both = intersection(worker.occupied, other.occupied);
  if (both.empty()) return;
  report.findings.push_back(
      {"overlap", worker.journal.pid,
       fmt::format("it shares CPUs {} with process {} (device {})", format_cpu_list(both),
                   other.journal.pid, other.journal.plan.device)});
}

// What the journal would say if the process were bound now.
Result<Journal> expectation(pid_t pid, const Options& options, CheckReport& report) {
  NPUKIT_ASSIGN(const Thread process, find_process(pid));
  NPUKIT_ASSIGN(const Plan plan, plan_for_worker(pid, options));
  Journal journal = Journal::of(process);
  journal.plan = plan.devices.front();
  std::vector<Skipped> skipped;
  journal.shared = movable_shared(plan, options.host, skipped);
  for (const auto& [what, why] : skipped) {
    report.warnings.push_back(fmt::format("{} not checked: {}", what, why));
  }
  return journal;
}

Result<std::vector<Journal>> running_journals(CheckReport& report) {
  NPUKIT_ASSIGN(const JournalFolder folder, JournalFolder::lock());
  auto [journals, problems] = folder.read();
  report.warnings = std::move(problems);
  std::erase_if(journals, [](const Journal& journal) { return !journal.is_running(); });
  return journals;
}

}  // namespace

Result<CheckReport> check(std::optional<pid_t> pid, const Options& options) {
  CheckReport report;
  NPUKIT_ASSIGN(std::vector<Journal> journals, running_journals(report));
  if (options.device || options.rank) {
    if (!pid) return fail(ErrorCode::InvalidArgument, "a device or rank needs --pid as well");
    std::erase_if(journals, [&](const Journal& journal) { return journal.pid == *pid; });
    NPUKIT_ASSIGN(journals.emplace_back(), expectation(*pid, options, report));
  } else if (pid && std::ranges::count(journals, *pid, &Journal::pid) == 0) {
    NPUKIT_TRY(find_process(*pid));
    return fail(ErrorCode::NotFound,
                "process {} was not bound by this user; give --device or --rank to compare it with "
                "a plan",
                *pid);
  }
  std::vector<Worker> workers;
  workers.reserve(journals.size());
  for (const Journal& journal : journals) workers.push_back(observe(journal, journals));

  for (const Worker& worker : workers) {
    const Journal& journal = worker.journal;
    if (pid && journal.pid != *pid) continue;
    CheckedWorker summary{journal.pid, journal.plan, worker.threads.size()};
    find_drift(worker, report);
    for (const Worker& other : workers) {
      // Without a pid, each pair is reported once.
      if (pid ? &other != &worker : &other > &worker) find_overlap(worker, other, report);
    }
    find_remote_pages(worker, summary, report);
    // It has nothing to disturb where the interrupts could not be moved.
    if (auto threat = journal.shared.empty() ? std::nullopt : irqbalance_threat(journal.plan)) {
      report.findings.push_back({"irqbalance", journal.pid, std::move(*threat)});
    }
    report.workers.push_back(std::move(summary));
  }
  return report;
}

}  // namespace npukit::bind
