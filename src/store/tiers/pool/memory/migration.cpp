// Version 2 keeps every table of version 1 in its place, and adds its own after them. So the old
// tables are copied into a larger segment, which one write of the pool's file then puts in use.
#include "store/tiers/pool/memory/migration.h"

#include <unistd.h>

#include <cstring>

#include "base/log.h"
#include "store/core/packing.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/memory/attachment.h"
#include "topology/memory.h"

namespace npukit::store {
namespace {

// Version 1 has these where the agent's config now begins.
struct OldControlTail {
  Ring<std::uint64_t, 2, 32768> tombstones;
  std::uint64_t config_bytes;
  std::array<char, sizeof ControlBlock::config> config;
};

void remove_other_indexes(const PoolRecord& record) {
  for (const SegmentInfo& segment : list_segments()) {
    if (segment.belongs_to(record.pool_id) && segment.id != record.index_segment &&
        (!segment.label || segment.label->arena == SegmentLabel::kIndex)) {
      remove_segment(segment.id);
    }
  }
}

// Only the parts in use are copied, since the rest would take memory. No pin has a live owner.
void copy_tables(const Index& old, const std::byte* from, std::byte* to) {
  const IndexLayout layout(old.header.max_objects);
  const auto copy = [&](std::uint64_t offset, std::uint64_t bytes) {
    std::memcpy(to + offset, from + offset, bytes);
  };
  copy(0, sizeof(IndexHeader));
  copy(layout.slab_table, old.entries.slabs() + 1);
  copy(layout.overflow, old.keys.overflow_bytes() + sizeof(Bucket));
  for (const std::span<std::byte> table : old.large_tables())
    copy(table.data() - from, table.size());
}

// The agent's config names the disk's folder, where removals must go until an agent is back.
void carry_over_disk(const ControlBlock& old, Index& index) {
  constexpr std::uint32_t kLasting = ControlBlock::kMetricsOn | ControlBlock::kHadDisk |
                                     ControlBlock::kTlsOnly | ControlBlock::kInCluster |
                                     ControlBlock::kEverHadPeers;
  ControlBlock& control = index.control;
  control.flags = old.flags & kLasting;
  control.rank = old.rank.load();
  control.foreign_serials = old.foreign_serials.load();
  const auto& tail = *reinterpret_cast<const OldControlTail*>(&old.config_bytes);
  if (old.config_version % 2 != 0) return;
  const std::size_t bytes = std::min(tail.config_bytes, tail.config.size());
  std::memcpy(static_cast<void*>(control.config.data()), tail.config.data(), bytes);
  control.config_bytes = bytes;
  control.config_version = 2;

  // The old tombstones have digests of another kind. The disk's migration applies their copies in
  // its folder, and if there are none, only dropping all its values is safe.
  std::array<std::string, 8> texts;
  std::array<std::uint64_t, 3> numbers{};
  std::string folder;
  Unpacker config({tail.config.data(), bytes});
  for (std::string& text : texts) config(text);
  config(numbers[0], numbers[1], numbers[2], folder);
  // That word counted the tombstones that an agent had applied.
  if (std::cmp_not_equal(tail.tombstones.end(), old.watched_until.load()) &&
      access((folder + "/npukit.removed").c_str(), F_OK) != 0) {
    index.agent_records.add_tombstone(Removal::of_everything(index.namespaces.created_at - 1));
  }
}

}  // namespace

std::uint64_t index_bytes(const PoolRecord& record) {
  const IndexLayout layout(record.max_objects);
  return record.version == 1 ? layout.namespaces : layout.total_bytes;
}

Result<PoolRecord> migrate_pool(const PoolFile& file, PoolRecord record) {
  if (record.version != kFormatVersion) {
    if (file.other_clients() != 0) {
      return fail(ErrorCode::Incompatible,
                  "pool '{}' is in use by an earlier release of npukit: stop its engines and its "
                  "agent, and this release will then upgrade it with all its values",
                  file.name());
    }
    NPUKIT_ASSIGN(const Segment old_segment, attach_index(file, record));
    const Index old(old_segment.memory().data());
    remove_other_indexes(record);
    if (const Status fits = topology::require_memory(old.table_bytes()); !fits) {
      return fail(fits.error().code, "cannot upgrade pool '{}', whose index must be copied: {}",
                  file.name(), fits.error().message);
    }
    record.version = kFormatVersion;
    NPUKIT_ASSIGN(const Segment segment,
                  Segment::create(label_for(file.name(), record.pool_id, SegmentLabel::kIndex),
                                  index_bytes(record)));
    copy_tables(old, old_segment.memory().data(), segment.memory().data());
    crash_point("migrate: tables copied");

    Index index(segment.memory().data());
    const WallTime now = index.namespaces.created_at = index.namespaces.clock.tick();
    index.entries.for_each([&](EntryId id) {
      index.meta(id).put_at.store(now, kRelaxed);
      if (index.entries.state(id) == EntryState::Live) index.join_list(id);
    });
    // The entries keep their order. The old policy's state began with its clock, and the rest of it
    // is only hints, as the read log is.
    const IndexLayout layout(record.max_objects);
    index.policy.advance_clock(
        *reinterpret_cast<const Stamp*>(old_segment.memory().data() + layout.policy));
    carry_over_disk(old.control, index);
    index.header.pin_blocks = 0;
    index.header.writer_lock = 0;
    for (auto& promoted : index.header.promoted_bytes) promoted = 0;
    // The first writer then builds the namespace's counts and the eviction order.
    index.header.needs_recovery = IndexHeader::kMigrated;
    record.index_segment = segment.id();
    record.has_old_index = 1;
    crash_point("migrate: index ready");
    NPUKIT_TRY(file.write(record));
    crash_point("migrate: switched");
    log(LogLevel::Info, "upgraded pool '{}' to format version {}", file.name(), kFormatVersion);
  }
  if (record.has_old_index == 0) return record;
  remove_other_indexes(record);
  crash_point("migrate: old index removed");
  record.has_old_index = 0;
  NPUKIT_TRY(file.write(record));
  return record;
}

}  // namespace npukit::store
