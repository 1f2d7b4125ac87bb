#include "store/tiers/pool/maintenance.h"

#include "store/tiers/pool/evictor.h"
#include "store/tiers/pool/misses.h"
#include "store/tiers/pool/removing.h"

namespace npukit::store {
namespace {

// Expired values are counted until they have been reclaimed.
constexpr std::uint64_t kReclaimedForStats = 65536;
// Statistics are more exact after a sweep, but are given without one if a writer is stuck.
constexpr std::chrono::milliseconds kStatsTimeout{100};

template <typename Stats>
void add_look_ups(Stats& stats, const NamespaceRecord::LookUps& look_ups) {
  const std::uint64_t hits = look_ups.hits.load(kRelaxed);
  stats.lookup_hits += hits;
  stats.lookup_keys += hits + look_ups.misses.load(kRelaxed);
}

NamespaceStats stats_of(const Pool& pool, const NamespaceRecord& record) {
  NamespaceStats stats{.name = name_of(record),
                       .objects = record.objects.get(),
                       .used_bytes = record.value_bytes.get(),
                       .retained_bytes = record.retained_space.get(),
                       .disk_objects = record.disk_objects.load(kRelaxed),
                       .disk_used_bytes = record.disk_bytes.load(kRelaxed),
                       .quota_bytes = record.quota_bytes.get(),
                       .ttl = std::chrono::milliseconds(record.ttl_ns.get() / 1'000'000),
                       .evictions = record.evictions.get(),
                       .asked_tokens = record.asked_tokens.load(kRelaxed),
                       .served_tokens = record.served_tokens.load(kRelaxed),
                       .recent_misses = recent_misses(pool, record)};
  for (const NamespaceRecord::LookUps& shard : record.look_ups) add_look_ups(stats, shard);
  return stats;
}

std::vector<NamespaceStats> stats_where(
    Pool& pool, const std::function<bool(const NamespaceRecord&)>& is_wanted) {
  std::vector<NamespaceStats> all;
  for (NamespaceRecord& record : pool.index.namespaces.in_use()) {
    const NamespaceId id = record.id.load();
    if (!is_wanted(record) || !pool.namespaces.hold(record, id)) continue;
    all.push_back(stats_of(pool, record));
    pool.namespaces.close({id, &record});
  }
  std::ranges::sort(all, {}, &NamespaceStats::name);
  return all;
}

}  // namespace

std::vector<std::string> list_full_keys(Pool& pool) {
  std::vector<std::string> keys;
  pool.index.entries.for_each([&](EntryId id) {
    if (const auto value = pool.index.live_value(id)) {
      keys.push_back(FullKey{value->space, value->key}.text());
    }
  });
  return keys;
}

std::vector<NamespaceStats> collect_namespace_stats(Pool& pool, const Namespace* only) {
  reclaim_dead_values(pool, kReclaimedForStats);
  if (pool.index.namespaces.retained_objects.get() != 0) {
    auto writer = IndexWriter::lock(*pool.attachment, std::min(kStatsTimeout, pool.timeout));
    if (writer) writer->end_retentions();
  }
  if (only != nullptr) return {stats_of(pool, *only->record)};
  return stats_where(pool, [&](const auto& record) { return pool.namespaces.is_needed(record); });
}

std::vector<NamespaceStats> collect_stats_for_misses(Pool& pool) {
  return stats_where(pool, [&](const auto& record) {
    return pool.namespaces.is_needed(record) || recent_misses(pool, record) != MissCounts{};
  });
}

Result<PoolStats> collect_stats(Pool& pool) {
  const Index& index = pool.index;
  const Counters& counters = index.header.counters;
  const PoolFile& file = pool.attachment->file();
  PoolStats stats{.max_objects = index.key_limit(),
                  .clients = file.other_clients() + 1,
                  .kept = file.read().value_or(PoolRecord{}).kept != 0};

  reclaim_dead_values(pool, kReclaimedForStats);
  auto writer = IndexWriter::lock(*pool.attachment, std::min(kStatsTimeout, pool.timeout));
  if (writer) writer->sweep();
  NamespaceTable& table = index.namespaces;
  stats.objects = table.sum(&NamespaceRecord::objects);
  stats.used_bytes = table.sum(&NamespaceRecord::value_bytes);
  add_look_ups(stats, table.past_look_ups);
  for (const NamespaceRecord& record : table.in_use()) {
    for (const NamespaceRecord::LookUps& shard : record.look_ups) add_look_ups(stats, shard);
  }
  stats.capacity_bytes = index.capacity();
  const Space cleared =
      Space{counters.live_space.get()} - Space{table.sum(&NamespaceRecord::live_space)};
  stats.free_bytes = index.extents.free_bytes() + cleared.bytes;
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

}  // namespace npukit::store
