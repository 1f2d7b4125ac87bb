#include "store/tiers/pool/maintenance.h"

#include <thread>

#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kSlabsPerStep = 16;
// Between two holds of the lock, so that a waiting writer has time to wake and take it.
constexpr std::chrono::microseconds kPauseBetweenSteps{50};
// Statistics are more exact after a sweep, but are given without one if a writer is stuck.
constexpr std::chrono::milliseconds kStatsTimeout{100};

}  // namespace

Statuses remove_keys(Pool& pool, Keys keys) {
  Statuses results(keys.size());
  for (std::size_t i = 0; i < keys.size();) {
    auto writer = IndexWriter::lock(*pool.attachment, pool.timeout);
    if (!writer) {
      std::ranges::fill(std::span(results).subspan(i), Status(Failure(writer.error())));
      break;
    }
    for (const std::size_t end = std::min(keys.size(), i + kStepKeys); i < end; ++i) {
      if (const Found found = pool.index.keys.find(Key::of(keys[i]))) {
        writer->retire(found.id, IndexWriter::Reason::Removed);
      } else {
        results[i] = is_valid_key(keys[i]) ? no_such_key() : invalid_key(keys[i]);
      }
    }
    writer->sweep_if_due();
  }
  return results;
}

Status remove_all_keys(Pool& pool) {
  const EntryTable& entries = pool.index.entries;
  const std::uint32_t last = entries.slabs();
  for (std::uint32_t slab = 1; slab <= last;) {
    if (slab > 1) std::this_thread::sleep_for(kPauseBetweenSteps);
    NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
    for (const std::uint32_t end = std::min(last + 1, slab + kSlabsPerStep); slab < end; ++slab) {
      entries.for_each_in_slab(slab, [&](EntryId id) {
        if (entries.state(id) == EntryState::Live) writer.retire(id, IndexWriter::Reason::Removed);
      });
    }
    writer.counters().slack.set(0);
    writer.sweep();
  }
  return {};
}

std::vector<std::string> list_keys(Pool& pool, std::string_view prefix) {
  std::vector<std::string> keys;
  pool.index.entries.for_each([&](EntryId id) {
    auto key = pool.index.entries.live_key(id);
    if (key && key->starts_with(prefix)) keys.push_back(std::move(*key));
  });
  return keys;
}

Result<PoolStats> collect_stats(Pool& pool) {
  const Index& index = pool.index;
  const Counters& counters = index.header.counters;
  const PoolFile& file = pool.attachment->file();
  PoolStats stats{.max_objects = index.key_limit(),
                  .clients = file.other_clients() + 1,
                  .kept = file.read().value_or(PoolRecord{}).kept != 0};

  auto writer = IndexWriter::lock(*pool.attachment, std::min(kStatsTimeout, pool.timeout));
  if (writer) writer->sweep();
  stats.objects = counters.objects.get();
  stats.used_bytes = counters.value_bytes.get();
  stats.capacity_bytes = index.capacity();
  stats.free_bytes = index.extents.free_bytes();
  stats.index_bytes = index.table_bytes();
  stats.pinned_objects = index.pins.scan().all.size();
  stats.puts = counters.puts.get();
  stats.hits = index.header.reads_logged.load(std::memory_order_relaxed);
  stats.misses = index.header.misses.load(std::memory_order_relaxed);
  stats.evictions = counters.evictions.get();
  stats.recoveries = counters.recoveries.get();
  for (std::uint32_t number = 0; number < kMaxArenas; ++number) {
    const ArenaRecord& arena = index.header.arenas[number];
    if (arena.state.load() != ArenaState::Ready || arena.size == 0) continue;
    stats.arenas.push_back({index.extents.limit(number),
                            index.header.free_lists[number].bytes.get(), arena.numa_node,
                            arena.reserved_huge_pages != 0});
  }
  return stats;
}

Result<std::vector<std::string>> check_pool(Pool& pool) {
  NPUKIT_ASSIGN(const IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  return writer.check();
}

}  // namespace npukit::store
