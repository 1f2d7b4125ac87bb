#include "store/tiers/pool/index/index.h"

#include "store/core/pages.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

// Tables start on a huge page's boundary, which is also a page's on every kernel.
constexpr std::uint64_t kTableAlignment = 2 * kMiB;

// In a pool with either of these, it costs little to round every table up to a huge page.
constexpr std::uint64_t kLargePoolBytes = kGiB;
constexpr std::uint64_t kLargePoolObjects = 1 << 19;
// The ghost table grows in leaps, and no one put should wait for all of a leap.
constexpr std::uint64_t kMaxPromotionBytes = 8 * kMiB;

// The order of a namespace with a quota remembers evicted keys as if it held at most this many.
std::uint64_t objects_per_quota(std::uint64_t max_objects) { return max_objects / 64; }

}  // namespace

IndexLayout::IndexLayout(std::uint64_t max_objects) : total_bytes(sizeof(IndexHeader)) {
  const auto place = [this](std::uint64_t bytes) {
    const std::uint64_t offset = round_up(total_bytes, kTableAlignment);
    total_bytes = round_up(offset + bytes, kTableAlignment);
    return offset;
  };
  read_log = place(ReadLog::kBytes);
  slab_table = place(EntryTable::max_slabs(max_objects));
  pins = place(PinTable::max_blocks(max_objects) * sizeof(PinBlock));
  policy = place(Policy::memory_bytes(max_objects));
  overflow = place(KeyTable::max_overflow_buckets(max_objects) * sizeof(Bucket));
  buckets = place(KeyTable::max_buckets(max_objects) * sizeof(Bucket));
  extents = place(ExtentTable::max_extents(max_objects) * sizeof(Extent));
  entries = place(EntryTable::max_slabs(max_objects) * EntryTable::kSlabBytes);
  namespaces = place(sizeof(NamespaceTable));
  meta = place(EntryTable::max_slabs(max_objects) * EntryTable::kSlabLines / 2 * sizeof(EntryMeta));
  history = place(History::bytes_for(max_objects));
  agent_records = place(sizeof(AgentRecords));
  identities = place(sizeof(IdentityTable));
  quota_policies = place(kMaxQuotas * Policy::memory_bytes(objects_per_quota(max_objects)));
  pin_changes = place(PinTable::changes_bytes(max_objects));
}

Index::Index(std::byte* segment)
    : Index(segment, IndexLayout(reinterpret_cast<IndexHeader*>(segment)->max_objects)) {}

Index::Index(std::byte* segment, const IndexLayout& layout)
    : header(*reinterpret_cast<IndexHeader*>(segment)),
      control(*reinterpret_cast<ControlBlock*>(segment + ControlBlock::kOffset)),
      entries(header.entries, segment + layout.entries, segment + layout.slab_table),
      keys(header.keys, segment + layout.buckets, segment + layout.overflow, entries),
      extents(header, segment + layout.extents),
      pins(header, segment + layout.pins, segment + layout.pin_changes),
      reads(header, segment + layout.read_log, entries),
      policy(segment + layout.policy, header.max_objects,
             NodeTable{segment + layout.entries + offsetof(Entry, order), sizeof(Entry)}),
      namespaces(*reinterpret_cast<NamespaceTable*>(segment + layout.namespaces)),
      history(segment + layout.history, header.max_objects),
      agent_records(*reinterpret_cast<AgentRecords*>(segment + layout.agent_records)),
      identities(*reinterpret_cast<IdentityTable*>(segment + layout.identities)),
      meta_(reinterpret_cast<EntryMeta*>(segment + layout.meta)),
      segment_(segment),
      layout_(layout) {
  const std::uint64_t objects = objects_per_quota(header.max_objects);
  for (std::size_t i = 0; i < kMaxQuotas; ++i) {
    quota_policies_.emplace_back(
        segment + layout.quota_policies + i * Policy::memory_bytes(objects), objects,
        NodeTable{segment + layout.entries + offsetof(Entry, order), sizeof(Entry)});
  }
}

void Index::join_list(EntryId id) const {
  EntryMeta& links = meta(id);
  NamespaceRecord& space = namespace_of(id);
  links.newer = 0;
  links.older = space.newest;
  declare_change(id);
  (links.older != 0 ? meta(links.older).newer : space.oldest) = id;
  crash_point("namespace: half joined");
  space.newest = id;
}

void Index::leave_list(EntryId id) const {
  const EntryMeta& links = meta(id);
  NamespaceRecord& space = namespace_of(id);
  (links.older != 0 ? meta(links.older).newer : space.oldest) = links.newer;
  crash_point("namespace: half left");
  (links.newer != 0 ? meta(links.newer).older : space.newest) = links.older;
  declare_change(0);
}

void Index::drop_dead(const Namespace& space, std::span<Found> found) const {
  const std::uint64_t check_below = space.record->check_below.load(std::memory_order_acquire);
  const WallTime dead_until = space.record->dead_until(namespaces.clock);
  for (Found& one : found) {
    if (!one || one.stamp.serial() >= check_below) continue;
    if (meta(one.id).put_at.load(kRelaxed) <= dead_until || !entries.unchanged(one.id, one.stamp)) {
      one = {};
    }
  }
}

std::optional<Index::LiveValue> Index::live_value(EntryId id) const {
  const EntryStamp stamp = entries[id].stamp.load(std::memory_order_acquire);
  std::optional<std::string> key = entries.live_key(id);
  if (!key) return std::nullopt;
  LiveValue value{Key::of(*key).hash ^ entries.hash(id), std::move(*key), stamp,
                  entries[id].size.load(kRelaxed), meta(id).put_at.load(kRelaxed)};
  if (!entries.unchanged(id, stamp)) return std::nullopt;
  return value;
}

std::uint64_t Index::capacity() const {
  std::uint64_t bytes = 0;
  for (std::uint32_t arena = 0, slots = header.arena_slots.load(); arena < slots; ++arena) {
    if (header.arenas[arena].state.load() == ArenaState::Ready) bytes += extents.limit(arena);
  }
  return bytes;
}

std::uint64_t Index::key_limit() const {
  const std::uint64_t limit = header.resize.key_limit.get();
  return limit != 0 ? limit : header.max_objects;
}

std::array<std::span<std::byte>, 3> Index::large_tables() const {
  return {std::span(segment_ + layout_.buckets, keys.bucket_bytes()),
          std::span(segment_ + layout_.extents, extents.table_bytes()),
          std::span(segment_ + layout_.entries, entries.extent_bytes())};
}

std::array<std::span<std::byte>, 5> Index::promoted_tables() const {
  const auto [buckets, extent_records, slabs] = large_tables();
  return {buckets, extent_records, slabs,
          std::span(segment_ + layout_.meta, entries.capacity() * sizeof(EntryMeta)),
          std::span(segment_ + layout_.policy, header.counters.policy_bytes.get())};
}

std::vector<std::span<std::byte>> Index::checked_parts() {
  const auto tables = large_tables();
  std::vector<std::span<std::byte>> parts(tables.begin(), tables.end());
  const auto add = [&](std::uint64_t offset, std::uint64_t bytes) {
    parts.emplace_back(segment_ + offset, bytes);
  };
  add(0, sizeof(IndexHeader));
  add(layout_.slab_table, entries.slabs() + 1);
  add(layout_.overflow, keys.overflow_bytes() + sizeof(Bucket));
  add(layout_.namespaces, offsetof(NamespaceTable, records) + namespaces.in_use().size_bytes());
  add(layout_.meta, entries.capacity() * sizeof(EntryMeta));
  add(layout_.policy, Policy::memory_bytes(0));
  const std::uint64_t stride = Policy::memory_bytes(objects_per_quota(header.max_objects));
  for (std::uint32_t i = 0; i < namespaces.quota_policies; ++i) {
    add(layout_.quota_policies + i * stride, Policy::memory_bytes(0));
  }
  return parts;
}

std::uint64_t Index::table_bytes() const {
  std::uint64_t bytes = offsetof(IndexHeader, free_lists) +
                        header.arena_slots.load() * sizeof(FreeLists) + ReadLog::kBytes +
                        entries.slabs() + pins.table_bytes() + keys.overflow_bytes() +
                        header.counters.quota_policy_bytes.get();
  const auto tables = promoted_tables();
  for (std::size_t i = 0; i < tables.size(); ++i) {
    bytes += std::max<std::uint64_t>(tables[i].size(), header.promoted_bytes[i].load());
  }
  return bytes;
}

// A put reaches into each table at random, under the lock. On small pages, it waits for a walk of
// the page table each time.
void Index::promote_growth() const {
  const auto tables = promoted_tables();
  const bool is_large =
      capacity() >= kLargePoolBytes || header.counters.objects.get() >= kLargePoolObjects;
  for (std::size_t i = 0; i < (is_large ? tables.size() : large_tables().size()); ++i) {
    // A small pool's index stays small.
    if (!is_large && tables[i].size() <= kTableAlignment) continue;
    std::uint64_t start = header.promoted_bytes[i].load(std::memory_order_relaxed);
    const std::uint64_t end =
        std::min(round_up(tables[i].size(), kTableAlignment), start + kMaxPromotionBytes);
    if (start >= end || !header.promoted_bytes[i].compare_exchange_strong(start, end)) continue;
    for (std::uint64_t at = start; at < end; at += kTableAlignment) {
      map_pages({tables[i].data() + at, 1}, [](std::span<std::byte>) { return true; });
    }
    promote_to_huge_pages({tables[i].data() + start, end - start});
  }
}

}  // namespace npukit::store
