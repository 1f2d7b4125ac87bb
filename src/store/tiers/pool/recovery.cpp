// These rebuild the rest of the index from the entry table.
#include "base/log.h"
#include "base/radix_sort.h"
#include "store/core/fan_out.h"
#include "store/tiers/pool/index/census.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/moves.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {

// It never changes the entry table, so it may be killed at any point and run again. Look-ups and
// reads go on meanwhile: it leaves live entries, their extents and their slots where they are.
void IndexWriter::recover() {
  IndexHeader& header = index().header;
  header.ready_arenas.store(std::ranges::count_if(header.arenas, [](const ArenaRecord& arena) {
    return arena.state.load() == ArenaState::Ready;
  }));
  header.has_offered_arenas.store(1);
  header.arena_resizes.fetch_add(1);
  repair_moves(index());
  // Each of these reads the entries, and writes only its own tables.
  BackgroundTask<void> namespaces([this] { rebuild_namespaces(); });
  const Census census = take_census(index());
  BackgroundTask<void> policies([&] { rebuild_policies(census.live); });
  index().keys.repair();
  crash_point("recovery: keys repaired");
  index().entries.rebuild_free_lists();
  index().extents.rebuild(census.claims);
  crash_point("recovery: extents rebuilt");
  namespaces.get();
  policies.get();
  crash_point("recovery: order rebuilt");

  counters().writing_head = 0;
  counters().retired_head = 0;
  for (const EntryId id : census.writing) link(counters().writing_head, id);
  for (const EntryId id : census.retired) link_retired(id);
  counters().objects.set(census.live.size());
  counters().value_bytes.set(census.value_bytes);
  counters().live_space.set(census.live_space);
  counters().writing_space.set(census.writing_space);
  counters().pinned_space.set(0);
  counters().pinned_objects.set(0);
  index().pins.forget_reports();
  const bool has_died = header.needs_recovery.load(kRelaxed) != IndexHeader::kMigrated;
  if (has_died) counters().recoveries += 1;
  header.needs_recovery.store(0, kRelaxed);
  sweep();
  if (!has_died) return;
  log(LogLevel::Info, "pool '{}': repaired the index after a writer died; {} objects kept",
      attachment_->name(), census.live.size());
}

void IndexWriter::rebuild_namespaces() {
  NamespaceTable& table = index().namespaces;
  table.retained_head = 0;
  table.retained_space.set(0);
  table.retained_objects.set(0);
  table.retention_ends_at = 1;
  table.reclaim_at.store(1, kRelaxed);
  for (NamespaceRecord& space : table.in_use()) {
    for (Gauge* const count :
         {&space.objects, &space.value_bytes, &space.live_space, &space.writing_space,
          &space.retained_space, &space.retained_objects, &space.pinned_space, &space.entries}) {
      count->set(0);
    }
    space.oldest = space.newest = 0;
    space.emptied_at = space.cleared_at.load(kRelaxed);
    if (space.policy == 0) space.quota_bytes.set(0);
  }

  std::vector<std::pair<std::uint64_t, EntryId>> by_age;
  by_age.reserve(index().entries.room());
  index().entries.for_each([&](EntryId id) {
    const EntryState state = index().entries.state(id);
    index().meta(id).pins = 0;
    if (state == EntryState::Free) return;
    index().namespace_of(id).entries += 1;
    if (state == EntryState::Live) {
      by_age.emplace_back(index().meta(id).put_at.load(kRelaxed), id);
    } else if (state != EntryState::Retired) {
      index().namespace_of(id).writing_space += use_of(id).bytes;
    }
  });
  radix_sort(by_age);
  constexpr std::size_t kLookAhead = 16;
  for (std::size_t i = 0; i < by_age.size(); ++i) {
    const EntryId id = by_age[i].second;
    const EntryId upcoming = by_age[std::min(i + kLookAhead, by_age.size() - 1)].second;
    prefetch_line(&index().meta(upcoming));
    prefetch_line(&index().entries[upcoming]);
    enter_namespace(id);
    if (index().meta(id).retained_until_ms != 0) count_retained(id, true);
  }
}

void IndexWriter::rebuild_policies(std::span<const Use> live) {
  const auto members = sort_by_policy(index(), live);
  for (std::uint32_t number = 0; number < members.size(); ++number) {
    policy_at(number).rebuild(members[number]);
  }
}

}  // namespace npukit::store
