#include <unistd.h>

#include "base/errors.h"
#include "base/log.h"
#include "base/process.h"
#include "bind/apply.h"
#include "bind/family.h"
#include "bind/plan.h"
#include "topology/numa.h"

namespace npukit::bind {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kTick(50);
// After each look at the threads, rest this many times as long as it took.
constexpr int kRestRatio = 200;
constexpr std::chrono::seconds kLongestRest(1);

// Follows the program, which has inherited this process's binding.
class Supervisor {
 public:
  void look(pid_t pid) {
    const auto start = Clock::now();
    if (start < next_look_) return;
    const Status done = follow(pid);
    if (!done && done.error().message != last_problem_) {
      last_problem_ = done.error().message;
      log(LogLevel::Warning, "{}", last_problem_);
    }
    next_look_ =
        Clock::now() + std::min<Clock::duration>((Clock::now() - start) * kRestRatio, kLongestRest);
  }

  // The pid whose journal holds the binding.
  [[nodiscard]] pid_t holder() const { return worker_ ? worker_->id : getpid(); }

 private:
  Status follow(pid_t pid) {
    NPUKIT_ASSIGN(const JournalFolder folder, JournalFolder::lock());
    if (!worker_) NPUKIT_TRY(hand_over(folder, pid));
    if (!worker_) return {};
    const auto journal = folder.read(*worker_);
    if (!journal) return {};  // The binding was undone.
    // Only the runtime's threads are moved, and those that they start, which inherit their one CPU.
    const auto wanted = [&plan = journal->plan](const Thread& thread) -> std::optional<Role> {
      Role role = role_of(thread, plan);
      const int only = thread.cpus.size() == 1 ? *thread.cpus.begin() : -1;
      if (role.cpus != plan.main || only == plan.acl_cpu || only == plan.release_cpu) return role;
      return std::nullopt;
    };
    std::vector<Change> changes;
    for (const pid_t process : processes_of(*journal, folder.read().journals)) {
      NPUKIT_TRY(settle_threads(process, wanted, changes));
    }
    return {};
  }

  Status hand_over(const JournalFolder& folder, pid_t pid) {
    NPUKIT_ASSIGN(const Thread self, find_process(getpid()));
    const auto worker = find_thread(pid);
    const auto own = folder.read(self);
    if (!worker || !own) return {};
    // The program may have bound itself already, and then took our mask for its earlier one.
    const auto its_own = folder.read(*worker);
    Journal journal = its_own.value_or(Journal::of(*worker));
    if (!its_own) journal.plan = own->plan;
    journal.with_descendants = true;
    journal.inherited = own->inherited;
    journal.threads.clear();
    journal.given.insert(own->given.begin(), own->given.end());
    for (const Shared& item : own->shared) {
      if (!journal.claims(item)) journal.shared.push_back(item);
    }
    NPUKIT_TRY(folder.write(journal));
    folder.remove(*own);
    worker_ = worker;
    return {};
  }

  std::optional<Thread> worker_;
  Clock::time_point next_look_;
  std::string last_problem_;
};

}  // namespace

Result<Finished> run(const std::vector<std::string>& command, const Options& options,
                     const std::function<void(const Binding&)>& before_start) {
  if (command.empty()) return fail(ErrorCode::InvalidArgument, "no program was named");
  NPUKIT_ASSIGN(const Plan plan, plan_for_worker(getpid(), options));
  NPUKIT_ASSIGN(Binding binding, bind_process(getpid(), plan, options.host, false));
  const Status preferred = topology::prefer_node_from_now(binding.plan->numa_node);
  if (!preferred)
    binding.skipped.push_back({"preferred node", why_memory_stays(preferred.error())});
  if (before_start) before_start(binding);

  Supervisor supervisor;
  const auto watch = [&](pid_t pid) {
    binding.pid = pid;
    supervisor.look(pid);
  };
  const auto status = run_attached({command}, watch, kTick);
  // The interrupts go back with their worker.
  const auto undone = undo(supervisor.holder());
  for (const std::string& problem :
       undone ? undone->failures : std::vector{undone.error().message}) {
    log(LogLevel::Warning, "{}", problem);
  }
  NPUKIT_TRY(status);
  return Finished{std::move(binding), *status};
}

}  // namespace npukit::bind
