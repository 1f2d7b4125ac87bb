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

std::span<std::byte> ArenaMappings::address_range(std::uint32_t arena) {
  const std::scoped_lock lock(mutex_);
  return mappings_.at(arena).segment.address_range();
}

Result<ArenaMappings::Mapping*> ArenaMappings::attach(std::uint32_t arena) {
  if (const auto known = mappings_.find(arena); known != mappings_.end()) return &known->second;
  const ArenaRecord& record = attachment_.index().header.arenas[arena];
  auto segment = Segment::attach(record.segment_id, attachment_.pool_id(), arena, record.size);
  if (segment) return &mappings_.emplace(arena, Mapping{std::move(*segment)}).first->second;
  NPUKIT_TRY(attachment_.usable());
  const bool gone = segment.error().code == ErrorCode::NotFound;
  return fail(gone ? ErrorCode::Corrupt : segment.error().code,
              "cannot use arena {} of pool '{}': {}", arena, attachment_.name(),
              segment.error().message);
}

Result<std::span<const MappedArena>> ArenaMappings::map_changes() {
  const std::scoped_lock lock(mutex_);
  const Index& index = attachment_.index();
  const Snapshot* latest = latest_.load(std::memory_order_relaxed);
  Snapshot snapshot = latest != nullptr ? *latest : Snapshot{};
  snapshot.changes = changes();
  if (latest != nullptr && latest->changes == snapshot.changes) return latest->arenas;

  std::vector<NewPages> fresh;
  if (latest == nullptr) {
    for (const auto table : index.large_tables()) {
      if (table.size() >= kMinBackgroundBytes) fresh.push_back({table});
    }
  }
  snapshot.arenas.resize(index.header.arena_slots.load());
  // Whatever can fail comes first, so that a failure forgets no change.
  std::vector<std::pair<std::uint32_t, Mapping*>> ready;
  for (std::uint32_t arena = 0; arena < snapshot.arenas.size(); ++arena) {
    if (index.header.arenas[arena].state.load() != ArenaState::Ready) continue;
    NPUKIT_ASSIGN(Mapping* const mapping, attach(arena));
    ready.emplace_back(arena, mapping);
  }
  for (const auto& [arena, mapping] : ready) {
    const ArenaRecord& record = index.header.arenas[arena];
    MappedArena& mapped = snapshot.arenas[arena];
    const std::uint32_t growths = record.growths.load();
    const auto memory =
        mapping->segment.address_range().first(round_up(record.size.load(), page_size()));
    const bool has_grown = std::exchange(mapping->growths, growths) != growths;
    if (mapped.version != 0 && !has_grown && mapped.memory.size() == memory.size()) continue;
    if (memory.size() > mapped.memory.size()) {
      fresh.push_back({memory.subspan(mapped.memory.size()), &record, memory.data()});
    }
    mapped = {memory, record.numa_node, snapshots_.size() + 1,
              &index.header.resize.tails[arena].registered};
  }

  latest = &snapshots_.emplace_back(std::move(snapshot));
  latest_.store(latest, std::memory_order_release);
  map_in_background(std::move(fresh));
  return latest->arenas;
}

void ArenaMappings::map_in_background(std::vector<NewPages> ranges) {
  std::size_t bytes = 0;
  for (const NewPages& range : ranges) bytes += range.pages.size();
  if (bytes < kMinBackgroundBytes) {
    for (const NewPages& range : ranges) map(range, {});
    return;
  }
  mappers_.remove_if([](const Mapper& mapper) { return mapper.done.load(); });
  Mapper& mapper = mappers_.emplace_back();
  try {
    mapper.thread = start_thread(
        "npukit-map", [this, &mapper, ranges = std::move(ranges)](const std::stop_token& stop) {
          for (const NewPages& range : ranges) map(range, stop);
          mapper.done = true;
        });
  } catch (const std::system_error&) {
    mappers_.pop_back();  // The pages then map on use.
  }
}

void ArenaMappings::map(const NewPages& range, const std::stop_token& stop) {
  const auto past_the_end = [&](std::span<std::byte> step) -> std::span<std::byte> {
    if (range.arena == nullptr || step.empty()) return {};
    std::byte* const end = range.arena_start + round_up(range.arena->size.load(), page_size());
    std::byte* const step_end = step.data() + step.size();
    return {std::clamp(end, step.data(), step_end), step_end};
  };
  const auto last = map_pages(range.pages, [&](std::span<std::byte> step) {
    return !stop.stop_requested() && past_the_end(step).empty();
  });
  // If the arena shrank during the last step, that has taken pages again which had been given back.
  if (past_the_end(last).empty()) return;
  while_no_arena_grows_(attachment_, [&] { (void)release_pages(past_the_end(last)); });
}

}  // namespace npukit::store
