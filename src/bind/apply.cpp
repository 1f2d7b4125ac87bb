#include "bind/apply.h"

#include <algorithm>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/size.h"
#include "bind/pages.h"
#include "bind/plan.h"

namespace npukit::bind {
namespace {

Status rehearse(const std::vector<Shared>& shared, Binding& binding) {
  for (const Thread& thread : threads_of(binding.pid)) {
    const Role role = role_of(thread, *binding.plan);
    if (role.cpus == thread.cpus) continue;
    // The kernel looks at the caller's rights before it refuses an empty mask.
    const Status tried = bind_thread(thread.id, {});
    if (!tried && tried.error().code == ErrorCode::PermissionDenied) {
      return fail(ErrorCode::PermissionDenied,
                  "process {} could not be bound: run as its user, or as root", binding.pid);
    }
    binding.changes.push_back({role.name, thread.id, thread.name, thread.cpus, role.cpus});
  }
  for (const Shared& item : shared) {
    if (item.before != item.after) binding.changes.push_back(item.change(item.before, item.after));
  }
  return {};
}

// If an earlier worker moved the item, the mask to go back to is the one which that worker found.
void claim(Shared item, const std::vector<Journal>& all, Journal& journal) {
  for (const Journal& earlier : all) {
    for (const Shared& claimed : earlier.shared) {
      if (earlier.is_from_this_boot() && claimed.same_as(item)) item.before = claimed.before;
    }
  }
  std::erase_if(journal.shared, [&](const Shared& own) { return own.same_as(item); });
  journal.shared.push_back(std::move(item));
}

// A second binding keeps the masks from before the first.
Journal record(const Thread& process, const Result<Journal>& previous, const DevicePlan& plan) {
  Journal journal = previous.value_or(Journal::of(process));
  for (const Thread& thread : threads_of(process.id)) {
    const bool inherits_binding = difference(thread.cpus, journal.given).empty();
    if (!inherits_binding) journal.threads.try_emplace({thread.id, thread.started}, thread.cpus);
  }
  journal.plan = plan;
  journal.given.merge(plan.pool());
  return journal;
}

// Ended workers' journals matter only while they hold the last record of an interrupt's mask.
void prune(const JournalFolder& folder, const std::vector<Journal>& all, const Journal& newest) {
  for (const Journal& old : all) {
    if (old.file_name() == newest.file_name() || old.is_running()) continue;
    const auto is_superseded = [&](const Shared& item) { return newest.claims(item); };
    const bool spent =
        old.pid_namespace == newest.pid_namespace && std::ranges::all_of(old.shared, is_superseded);
    if (spent || !old.is_from_this_boot()) folder.remove(old);
  }
}

void roll_back(pid_t pid, const std::vector<Change>& changes, const Cpus& usual) {
  std::vector<Change> undone;
  const auto earlier = [&](const Thread& thread) -> std::optional<Role> {
    const auto own = std::ranges::find(changes, thread.id, &Change::id);
    if (own != changes.end()) return Role{"main", own->before};
    const bool inherited = std::ranges::count(changes, thread.cpus, &Change::after) > 0;
    return inherited ? std::optional(Role{"main", usual}) : std::nullopt;
  };
  std::ignore = settle_threads(pid, earlier, undone);
}

Status carry_out(const Plan& plan, const std::string& root, Binding& binding) {
  NPUKIT_ASSIGN(const JournalFolder folder, JournalFolder::lock());
  NPUKIT_ASSIGN(const Thread process, find_process(binding.pid));
  const auto previous = folder.read(process);
  if (!previous && previous.error().code != ErrorCode::NotFound) return Failure(previous.error());
  const std::vector<Journal> all = folder.read().journals;
  const std::vector<Shared> shared = movable_shared(plan, root, binding.skipped);

  Journal journal = record(process, previous, *binding.plan);
  for (const Shared& item : shared) claim(item, all, journal);
  NPUKIT_TRY(folder.write(journal));

  const auto planned = [&](const Thread& thread) { return role_of(thread, journal.plan); };
  if (Status bound = settle_threads(process.id, planned, binding.changes); !bound) {
    roll_back(process.id, binding.changes, process.cpus);
    if (previous) NPUKIT_TRY(folder.write(*previous));
    if (!previous) folder.remove(journal);
    return bound;
  }
  for (const Shared& item : shared) {
    if (item.before == item.after) continue;
    if (const Status moved = item.move_to(item.after)) {
      binding.changes.push_back(item.change(item.before, item.after));
    } else {
      binding.skipped.push_back({item.title(), moved.error().message});
      if (previous && previous->claims(item)) continue;
      std::erase_if(journal.shared, [&](const Shared& own) { return own.same_as(item); });
      std::ignore = folder.write(journal);  // A claim too many does no harm.
    }
  }
  prune(folder, all, journal);
  for (const Journal& other : all) {
    if (other.pid == journal.pid || !other.is_running()) continue;
    if (intersection(other.plan.pool(), journal.plan.pool()).empty()) continue;
    binding.warnings.push_back(fmt::format(
        "process {} (device {}) is bound to some of the same CPUs", other.pid, other.plan.device));
  }
  return {};
}

void migrate(bool dry_run, Binding& binding) {
  const int node = binding.plan->numa_node;
  const auto pages = (dry_run ? survey_pages : migrate_private_pages)(binding.pid, node);
  if (!pages) {
    binding.skipped.push_back({"page migration", why_memory_stays(pages.error())});
    return;
  }
  binding.migrated_bytes = dry_run ? pages->remote_bytes : pages->moved_bytes;
  if (dry_run || pages->remote_bytes == 0) return;
  binding.skipped.push_back({format_size(pages->remote_bytes) + " of pages",
                             fmt::format("they are pinned or busy, or node {} is full", node)});
}

}  // namespace

std::string why_memory_stays(const Error& error) {
  return error.message + (error.code == ErrorCode::PermissionDenied
                              ? "; a container's seccomp profile and cpuset must allow it"
                              : "; the kernel must have NUMA support, and the node memory");
}

Result<Binding> bind_process(pid_t pid, const Plan& plan, const std::string& root, bool dry_run) {
  Binding binding{
      .pid = pid, .mode = plan.mode, .plan = plan.devices.front(), .warnings = plan.warnings};
  if (dry_run) {
    NPUKIT_TRY(rehearse(movable_shared(plan, root, binding.skipped), binding));
  } else {
    NPUKIT_TRY(carry_out(plan, root, binding));
  }
  if (auto threat = irqbalance_threat(*binding.plan)) binding.warnings.push_back(*threat);
  return binding;
}

Result<Binding> apply(pid_t pid, const Options& options, const ApplyOptions& how) {
  NPUKIT_ASSIGN(const Thread process, find_process(pid));
  NPUKIT_ASSIGN(const Plan plan, plan_for_worker(pid, options));
  if (!Journal::of(process).is_running()) {  // npu-smi takes seconds.
    return fail(ErrorCode::NotFound, "process {} ended before it could be bound", pid);
  }
  NPUKIT_ASSIGN(Binding binding, bind_process(pid, plan, options.host, how.dry_run));
  // Outside the journal's lock, since it can take minutes.
  if (how.migrate) migrate(how.dry_run, binding);
  return binding;
}

}  // namespace npukit::bind
