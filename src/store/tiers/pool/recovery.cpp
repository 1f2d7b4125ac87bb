// These rebuild the rest of the index from the entry table.
#include "base/log.h"
#include "base/prefetch.h"
#include "store/core/fan_out.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/moves.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {

// This is what the other tables need to know of the entries.
struct IndexWriter::Survey {
  EntrySet live;
  std::vector<bool> first_extents;
  std::vector<Policy::Members> policies;
};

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
  if (const EntryId id = index().namespaces.changing;
      id != 0 && index().entries.state(id) != EntryState::Live) {
    index().leave_list(id);
  }
  index().declare_change(0);

  Survey survey = survey_entries();
  crash_point("recovery: entries counted");
  // Each of the rest writes only its own tables.
  BackgroundTask<void> policies([&] {
    for (std::uint32_t number = 0; number < survey.policies.size(); ++number) {
      policy_at(number).rebuild_from(std::move(survey.policies[number]));
    }
  });
  index().keys.repair(survey.live);
  crash_point("recovery: keys repaired");
  index().extents.rebuild(std::move(survey.first_extents));
  crash_point("recovery: extents rebuilt");
  policies.get();
  crash_point("recovery: order rebuilt");

  index().pins.forget_reports();
  const bool has_died = header.needs_recovery.load(kRelaxed) != IndexHeader::kMigrated;
  if (has_died) counters().recoveries += 1;
  header.needs_recovery.store(0, kRelaxed);
  sweep();
  if (!has_died) return;
  log(LogLevel::Info, "pool '{}': repaired the index after a writer died; {} objects kept",
      attachment_->name(), counters().objects.get());
}

void IndexWriter::reset_counts() {
  Counters& totals = counters();
  totals.writing_head = totals.retired_head = 0;
  for (Gauge* const count : {&totals.objects, &totals.value_bytes, &totals.live_space,
                             &totals.writing_space, &totals.pinned_space, &totals.pinned_objects}) {
    count->set(0);
  }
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
    space.emptied_at = space.cleared_at.load(kRelaxed);
    if (space.policy == 0) space.quota_bytes.set(0);
  }
}

IndexWriter::Survey IndexWriter::survey_entries() {
  constexpr std::size_t kLookAhead = 64;
  Index& tables = index();
  Counters& totals = counters();
  Survey survey{EntrySet(tables.entries.capacity()), std::vector<bool>(tables.extents.records()),
                std::vector<Policy::Members>(tables.namespaces.quota_policies + 1)};
  survey.policies.front().stamped.reserve(tables.entries.capacity());
  for (const ExtentTable::Claim& claim : claims_of_moves(tables)) {
    survey.first_extents[claim.first] = true;
  }
  reset_counts();
  tables.entries.rebuild_free_lists([&](EntryId id, EntryState state) {
    EntryMeta& meta = tables.meta(id);
    prefetch_line(&meta + kLookAhead);
    if (meta.pins != 0) meta.pins = 0;
    if (state == EntryState::Free) return;
    NamespaceRecord& space = tables.namespace_of(id);
    const Use use = tables.use_of(id);
    space.entries += 1;
    survey.first_extents[tables.entries[id].first_extent] = true;
    if (state == EntryState::Retired) {
      link_retired(id);
    } else if (state != EntryState::Live) {
      link(totals.writing_head, id);
      totals.writing_space += use.bytes;
      space.writing_space += use.bytes;
    } else {
      survey.live.add(id);
      totals.objects += 1;
      totals.value_bytes += tables.entries[id].size.load(kRelaxed);
      totals.live_space += use.bytes;
      count_in_namespace(id);
      meta.retained_until_ms != 0
          ? count_retained(id, true)
          : tables.policy_at(space.policy).enlist(survey.policies[space.policy], use);
    }
  });
  return survey;
}

}  // namespace npukit::store
