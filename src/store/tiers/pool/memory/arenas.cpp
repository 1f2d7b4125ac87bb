#include "store/tiers/pool/memory/arenas.h"

#include <system_error>

#include "base/errors.h"
#include "base/thread.h"
#include "store/core/pages.h"

namespace npukit::store {
namespace {

// Less than this is mapped sooner than a thread is started.
constexpr std::size_t kMinBackgroundBytes = 4 * kMiB;

}  // namespace

Result<std::span<const MappedArena>> ArenaMappings::map_new_arenas() {
  const std::scoped_lock lock(mutex_);
  const Index& index = attachment_.index();
  const Snapshot* latest = latest_.load(std::memory_order_relaxed);
  Snapshot snapshot = latest != nullptr ? *latest : Snapshot{};
  snapshot.ready = index.header.ready_arenas.load();
  if (latest != nullptr && latest->ready == snapshot.ready) return latest->arenas;

  std::vector<std::span<std::byte>> fresh;
  if (latest == nullptr) {
    for (const auto table : index.large_tables()) {
      if (table.size() >= kMinBackgroundBytes) fresh.push_back(table);
    }
  }
  std::vector<Segment> segments;
  snapshot.arenas.resize(index.header.arena_slots.load());
  for (std::uint32_t arena = 0; arena < snapshot.arenas.size(); ++arena) {
    const ArenaRecord& record = index.header.arenas[arena];
    if (!snapshot.arenas[arena].memory.empty() || record.state.load() != ArenaState::Ready)
      continue;
    auto segment = Segment::attach(record.segment_id, attachment_.pool_id(), arena, record.size);
    if (!segment) {
      NPUKIT_TRY(attachment_.usable());
      const bool gone = segment.error().code == ErrorCode::NotFound;
      return fail(gone ? ErrorCode::Corrupt : segment.error().code,
                  "cannot use arena {} of pool '{}': {}", arena, attachment_.name(),
                  segment.error().message);
    }
    snapshot.arenas[arena] = {segment->memory(), record.numa_node};
    fresh.push_back(segment->memory());
    segments.push_back(std::move(*segment));
  }

  std::ranges::move(segments, std::back_inserter(segments_));
  latest = &snapshots_.emplace_back(std::move(snapshot));
  latest_.store(latest, std::memory_order_release);
  map_in_background(std::move(fresh));
  return latest->arenas;
}

void ArenaMappings::map_in_background(std::vector<std::span<std::byte>> ranges) {
  std::size_t bytes = 0;
  for (const auto range : ranges) bytes += range.size();
  const auto map = [ranges = std::move(ranges)](const std::stop_token& stop) {
    for (const auto range : ranges) map_pages(range, stop);
  };
  if (bytes < kMinBackgroundBytes) {
    map({});
    return;
  }
  try {
    mappers_.push_back(start_thread("npukit-map", map));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): pages then map on use.
  }
}

}  // namespace npukit::store
