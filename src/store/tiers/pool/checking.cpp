// A check takes seconds in a large pool. So it reads a copy of the index, and writers wait only
// while that is made. A host with no memory for the copy has them wait throughout.
#include "store/tiers/pool/checking.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <cstring>
#include <utility>

#include "base/errors.h"
#include "store/core/pages.h"
#include "store/tiers/pool/index/census.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"
#include "topology/memory.h"

namespace npukit::store {
namespace {

void check_namespaces(const Index& index, std::uint64_t live, std::vector<std::string>& problems) {
  std::uint64_t listed = 0;
  bool are_linked = true;
  for (const NamespaceRecord& space : index.namespaces.in_use()) {
    std::uint64_t objects = 0;
    std::uint64_t bytes = 0;
    std::uint64_t retained = 0;
    EntryId older = 0;
    for (EntryId id = space.oldest;
         listed <= live && index.entries.is_entry(id) && &index.namespace_of(id) == &space;
         id = index.meta(id).newer, ++listed) {
      are_linked &= index.meta(id).older == std::exchange(older, id) &&
                    index.entries.state(id) == EntryState::Live;
      if (index.meta(id).put_at.load(kRelaxed) <= space.emptied_at) continue;
      ++objects;
      bytes += index.use_of(id).bytes;
      if (index.meta(id).retained_until_ms != 0) retained += index.use_of(id).bytes;
    }
    are_linked &= older == space.newest;
    if (objects != space.objects.get() || bytes != space.live_space.get() ||
        retained != space.retained_space.get()) {
      problems.push_back(fmt::format("the counts of namespace {:016x} are wrong", space.id.load()));
    }
  }
  if (!are_linked || listed != live ||
      index.namespaces.sum(&NamespaceRecord::entries) != index.entries.in_use()) {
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

std::vector<std::string> check_index(Index& index) {
  std::vector<std::string> problems;
  const Counters& counters = index.header.counters;
  const Census census = take_census(index);
  const auto expect = [&](const char* what, const Gauge& counted, std::uint64_t found) {
    if (counted.get() == found) return;
    problems.push_back(
        fmt::format("the count of {} is {}, but there are {}", what, counted.get(), found));
  };
  expect("objects", counters.objects, census.live.size());
  expect("value bytes", counters.value_bytes, census.value_bytes);
  expect("live bytes", counters.live_space, census.live_space);
  expect("bytes being written", counters.writing_space, census.writing_space);
  expect("pinned objects", counters.pinned_objects,
         std::ranges::count_if(census.live, [&](Use use) { return index.meta(use.id).pins != 0; }));
  if (!list_holds(index.entries, counters.writing_head, census.writing) ||
      !list_holds(index.entries, counters.retired_head, census.retired)) {
    problems.emplace_back("the lists of unpublished and retired entries are damaged");
  }
  index.entries.check(problems);
  index.keys.check(problems);
  index.extents.check(census.claims, problems);
  check_namespaces(index, census.live.size(), problems);
  const auto members = sort_by_policy(index, census.live);
  for (std::uint32_t number = 0; number < members.size(); ++number) {
    index.policy_at(number).check(members[number], problems);
  }
  return problems;
}

}  // namespace

Result<std::vector<std::string>> check_pool(Pool& pool) {
  if (!topology::require_memory(pool.index.table_bytes())) {
    NPUKIT_ASSIGN(const IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
    return check_index(pool.index);
  }
  const std::size_t bytes = IndexLayout(pool.index.header.max_objects).total_bytes;
  void* const memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return fail_errno(errno, "map a copy of the pool's index");
  const auto unmap = [bytes](std::byte* start) { munmap(start, bytes); };
  const std::unique_ptr<std::byte, decltype(unmap)> copy(static_cast<std::byte*>(memory), unmap);

  avoid_oversized_pages({copy.get(), bytes});
  const auto place_of = [&](std::span<std::byte> part) {
    return copy.get() + (part.data() - reinterpret_cast<std::byte*>(&pool.index.header));
  };
  // The page faults of both sides come before the lock.
  for (const std::span<std::byte> part : pool.index.checked_parts()) {
    map_pages(part, [](std::span<std::byte>) { return true; });
    std::memset(place_of(part), 0, part.size());
  }
  {
    NPUKIT_ASSIGN(const IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
    for (const std::span<std::byte> part : pool.index.checked_parts()) {
      std::memcpy(place_of(part), part.data(), part.size());
    }
  }
  crash_point("check: copied");
  Index index(copy.get());
  return check_index(index);
}

}  // namespace npukit::store
