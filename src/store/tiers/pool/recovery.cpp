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
  index().policy.rebuild(census.live);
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
  counters().recoveries += 1;
  header.needs_recovery.store(0, std::memory_order_relaxed);
  sweep();
  log(LogLevel::Info, "pool '{}': repaired the index after a writer died; {} objects kept",
      attachment_->name(), census.live.size());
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
  index().policy.check(census.live, problems);
  return problems;
}

}  // namespace npukit::store
