// These rebuild the rest of the index from the entry table, and check it against that table.
#include <fmt/core.h>

#include "base/log.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/moves.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

struct Census {
  std::vector<Use> live;
  std::vector<EntryId> writing;
  std::vector<EntryId> retired;
  std::vector<ExtentTable::Claim> claims;
  std::uint64_t value_bytes = 0;
  std::uint64_t live_space = 0;
  std::uint64_t writing_space = 0;
  std::uint64_t largest_space = 0;
};

Census take_census(const IndexWriter& writer) {
  const EntryTable& entries = writer.index().entries;
  Census census{.claims = claims_of_moves(writer.index())};
  entries.for_each([&](EntryId id) {
    const EntryState state = entries.state(id);
    if (state == EntryState::Free) return;
    const Use use = writer.use_of(id);
    census.claims.push_back({entries[id].first_extent, use.bytes});
    census.largest_space = std::max(census.largest_space, use.bytes);
    if (state == EntryState::Live) {
      census.live.push_back(use);
      census.value_bytes += entries[id].size.load(std::memory_order_relaxed);
      census.live_space += use.bytes;
    } else if (state == EntryState::Retired) {
      census.retired.push_back(id);
    } else {
      census.writing.push_back(id);
      census.writing_space += use.bytes;
    }
  });
  return census;
}

// Returns the live entries that belong in each policy.
std::vector<std::vector<Use>> sort_by_policy(const Index& index, std::span<const Use> live) {
  std::vector<std::vector<Use>> members(index.namespaces.quota_policies + 1);
  for (const Use& use : live) {
    if (index.meta(use.id).retained_until_ms != 0) continue;
    members[index.namespace_of(use.id).policy].push_back(use);
  }
  return members;
}

void check_namespaces(const IndexWriter& writer, std::uint64_t live,
                      std::vector<std::string>& problems) {
  const Index& index = writer.index();
  std::uint64_t listed = 0;
  for (const NamespaceRecord& space : index.namespaces.in_use()) {
    std::uint64_t objects = 0;
    std::uint64_t bytes = 0;
    std::uint64_t retained = 0;
    for (EntryId id = space.oldest;
         listed <= live && index.entries.is_entry(id) && &index.namespace_of(id) == &space;
         id = index.meta(id).newer, ++listed) {
      if (index.meta(id).put_at.load(kRelaxed) <= space.emptied_at) continue;
      ++objects;
      bytes += writer.use_of(id).bytes;
      if (index.meta(id).retained_until_ms != 0) retained += writer.use_of(id).bytes;
    }
    if (objects != space.objects.get() || bytes != space.live_space.get() ||
        retained != space.retained_space.get()) {
      problems.push_back(fmt::format("the counts of namespace {:016x} are wrong", space.id.load()));
    }
  }
  if (listed != live || index.namespaces.sum(&NamespaceRecord::entries) != index.entries.in_use()) {
    problems.emplace_back("the namespaces' lists of values are damaged");
  }
}

// `ids` is sorted.
bool list_holds(const EntryTable& entries, EntryId head, std::span<const EntryId> ids) {
  std::size_t length = 0;
  for (EntryId id = head; id != 0; id = entries[id].links.next) {
    if (++length > ids.size() || !std::ranges::binary_search(ids, id)) return false;
  }
  return length == ids.size();
}

}  // namespace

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
  const Census census = take_census(*this);
  index().keys.repair();
  crash_point("recovery: keys repaired");
  index().entries.rebuild_free_lists();
  index().extents.rebuild(census.claims);
  crash_point("recovery: extents rebuilt");
  rebuild_namespaces();
  rebuild_policies();
  crash_point("recovery: order rebuilt");

  counters().writing_head = 0;
  counters().retired_head = 0;
  for (const EntryId id : census.writing) link(counters().writing_head, id);
  for (const EntryId id : census.retired) link(counters().retired_head, id);
  counters().objects.set(census.live.size());
  counters().value_bytes.set(census.value_bytes);
  counters().live_space.set(census.live_space);
  counters().writing_space.set(census.writing_space);
  counters().largest_space.set(census.largest_space);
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
          &space.retained_space, &space.retained_objects, &space.entries}) {
      count->set(0);
    }
    space.oldest = space.newest = 0;
    space.emptied_at = space.cleared_at.load(kRelaxed);
    if (space.policy == 0) space.quota_bytes.set(0);
  }

  std::vector<std::pair<WallTime, EntryId>> by_age;
  index().entries.for_each([&](EntryId id) {
    const EntryState state = index().entries.state(id);
    if (state == EntryState::Free) return;
    index().namespace_of(id).entries += 1;
    if (state == EntryState::Live) {
      by_age.emplace_back(index().meta(id).put_at.load(kRelaxed), id);
    } else if (state != EntryState::Retired) {
      index().namespace_of(id).writing_space += use_of(id).bytes;
    }
  });
  std::ranges::sort(by_age);
  for (const auto& [put_at, id] : by_age) {
    enter_namespace(id);
    if (index().meta(id).retained_until_ms != 0) count_retained(id, true);
  }
}

void IndexWriter::rebuild_policies() {
  const auto members = sort_by_policy(index(), take_census(*this).live);
  for (std::uint32_t number = 0; number < members.size(); ++number) {
    policy_at(number).rebuild(members[number]);
  }
}

std::vector<std::string> IndexWriter::check() const {
  std::vector<std::string> problems;
  const Census census = take_census(*this);
  const auto expect = [&](const char* what, const Gauge& counted, std::uint64_t found) {
    if (counted.get() == found) return;
    problems.push_back(
        fmt::format("the count of {} is {}, but there are {}", what, counted.get(), found));
  };
  expect("objects", counters().objects, census.live.size());
  expect("value bytes", counters().value_bytes, census.value_bytes);
  expect("live bytes", counters().live_space, census.live_space);
  expect("bytes being written", counters().writing_space, census.writing_space);
  if (!list_holds(index().entries, counters().writing_head, census.writing) ||
      !list_holds(index().entries, counters().retired_head, census.retired)) {
    problems.emplace_back("the lists of unpublished and retired entries are damaged");
  }
  index().entries.check(problems);
  index().keys.check(problems);
  index().extents.check(census.claims, problems);
  check_namespaces(*this, census.live.size(), problems);
  const auto members = sort_by_policy(index(), census.live);
  for (std::uint32_t number = 0; number < members.size(); ++number) {
    index().policy_at(number).check(members[number], problems);
  }
  return problems;
}

}  // namespace npukit::store
