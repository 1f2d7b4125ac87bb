#include "store/cache/ranking.h"

#include <thread>
#include <unordered_set>

#include "store/tiers/pool/eviction/usage.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

constexpr std::uint8_t kRetainedHeat = UINT8_MAX;
constexpr std::uint8_t kMaxCountedReads = 3;
// This is between two holds of the lock, so that a waiting writer has time to wake and take it.
constexpr std::chrono::microseconds kPauseForWriters{50};

Key key_in_pool(std::string_view full_key) {
  const FullKey full = FullKey::parse(full_key);
  return Key::of(full.key, full.space);
}

// These two need the writer lock.
bool is_stored_entry(const Pool& pool, EntryId id) {
  return pool.index.entries.state(id) == EntryState::Live &&
         pool.index.meta(id).put_at.load(kRelaxed) >
             pool.index.namespace_of(id).dead_until(pool.clock);
}

// The policy's count of returns leaves out the reads that follow one another closely.
std::uint8_t heat_of(const Index& index, EntryId id) {
  if (index.meta(id).retained_until_ms != 0) return kRetainedHeat;
  const PolicyNode& node = index.entries[id].order;
  return node.reads + Usage::of(node).row();
}

Result<IndexWriter> lock_with_reads_counted(Pool& pool) {
  NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  writer.report_reads_to_policy();
  writer.end_retentions();
  return writer;
}

}  // namespace

std::uint64_t free_memory(const Pool& pool) {
  const std::uint64_t capacity = pool.index.capacity();
  return capacity - std::min(capacity, pool.index.namespaces.sum(&NamespaceRecord::live_space));
}

std::uint64_t free_quota(const Pool& pool, NamespaceId space) {
  const NamespaceRecord* const record = pool.index.namespaces.find(space);
  const std::uint64_t quota = record != nullptr ? record->quota_bytes.get() : 0;
  const std::uint64_t free =
      quota == 0 ? UINT64_MAX : quota - std::min(quota, record->live_space.get());
  return std::min(free, pool.index.capacity());
}

Result<Ranking> rank_values(Pool& pool, std::uint64_t first_serial) {
  const Index& index = pool.index;
  Ranking ranking;
  index.entries.for_each([&](EntryId id) {
    const EntryStamp stamp = index.entries[id].stamp.load(kRelaxed);
    if (stamp.state() == EntryState::Live && stamp.serial() >= first_serial)
      ranking.entries.push_back(id);
  });
  std::vector<std::pair<std::uint64_t, EntryId>> scored;
  scored.reserve(ranking.entries.size());
  for (std::span<const EntryId> left = ranking.entries; !left.empty();) {
    std::this_thread::sleep_for(kPauseForWriters);
    const auto step = left.first(std::min(left.size(), kStepKeys));
    left = left.subspan(step.size());
    NPUKIT_ASSIGN(const IndexWriter writer, lock_with_reads_counted(pool));
    for (const EntryId id : step) {
      if (!is_stored_entry(pool, id)) continue;
      const std::uint64_t heat = heat_of(index, id);
      // A retained value is in no order of use, and its head was put first.
      const std::uint64_t order = heat == kRetainedHeat
                                      ? ~index.entries[id].stamp.load(kRelaxed).serial() >> 8
                                      : Stamp{index.entries[id].order.used_at};
      scored.emplace_back(heat << 56 | order, id);
      ranking.bytes += index.entries[id].size.load(kRelaxed);
    }
  }
  std::ranges::sort(scored, std::greater{});
  ranking.entries.clear();
  for (const auto& [score, id] : scored) ranking.entries.push_back(id);
  return ranking;
}

Result<std::vector<ListedValue>> list_entries(Pool& pool, std::span<const EntryId> entries) {
  std::vector<ListedValue> values;
  NPUKIT_ASSIGN(const IndexWriter writer, lock_with_reads_counted(pool));
  const WallTime now = pool.clock.tick();
  for (const EntryId id : entries) {
    if (!is_stored_entry(pool, id)) continue;
    const Index::LiveValue value = *pool.index.live_value(id);
    const NamespaceRecord& space = pool.index.namespace_of(id);
    const std::uint64_t retained_until_ms = pool.index.meta(id).retained_until_ms;
    const std::uint64_t now_ms = now / 1'000'000 + 1;
    values.push_back({.key = FullKey{value.space, value.key}.text(),
                      .space_name = std::string(space.is_named ? space.name() : ""),
                      .size = value.size,
                      .serial = value.stamp.serial(),
                      .age_ns = std::max<WallTime>(now - value.put_at, 0),
                      .retained_ms = retained_until_ms - std::min(retained_until_ms, now_ms),
                      .heat = heat_of(pool.index, id),
                      .put_at = value.put_at});
  }
  return values;
}

Result<std::vector<ListedValue>> list_values(Pool& pool, Keys full_keys) {
  std::vector<EntryId> entries;
  for (const std::string_view key : full_keys) {
    if (const Found found = pool.index.keys.find(key_in_pool(key))) entries.push_back(found.id);
  }
  if (entries.empty()) return {};
  NPUKIT_ASSIGN(std::vector<ListedValue> values, list_entries(pool, entries));
  // An entry may have gone to another key before the lock was taken.
  const std::unordered_set<std::string_view> asked(full_keys.begin(), full_keys.end());
  std::erase_if(values, [&](const ListedValue& value) { return !asked.contains(value.key); });
  return values;
}

void inherit_heat(Pool& pool, std::span<const ListedValue> originals) {
  const auto writer = IndexWriter::lock(*pool.attachment, pool.timeout);
  if (!writer) return;
  for (const ListedValue& original : originals) {
    const Found found = pool.index.keys.find(key_in_pool(original.key));
    if (!found || pool.index.meta(found.id).retained_until_ms != 0) continue;
    PolicyNode& node = pool.index.entries[found.id].order;
    node.reads = std::clamp<std::uint8_t>(original.heat, node.reads, kMaxCountedReads);
  }
}

}  // namespace npukit::store
