#include "store/tiers/pool/lending.h"

#include "base/errors.h"
#include "base/log.h"
#include "store/core/pages.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"
#include "topology/memory.h"
#include "topology/numa.h"

namespace npukit::store {
namespace {

constexpr std::chrono::milliseconds kAcceptTimeout{250};

struct NewArena {
  std::uint32_t number;
  Segment segment;
  std::uint64_t bytes;
};

void abandon(Attachment& attachment, const NewArena& arena) {
  remove_segment(arena.segment.id());
  attachment.index().header.arenas[arena.number].state.store(ArenaState::Unused);
}

// It needs the pool file locked. Makes the segment, with no pages yet.
Result<NewArena> begin_arena(Attachment& attachment, std::uint64_t bytes, int numa_node,
                             std::uint64_t reserved_page_size, std::uint64_t max_bytes) {
  if (reserved_page_size == 0) NPUKIT_TRY(topology::require_memory(bytes));
  IndexHeader& header = attachment.index().header;
  const auto record = std::ranges::find_if(header.arenas, [](const ArenaRecord& arena) {
    return arena.state.load() == ArenaState::Unused;
  });
  if (record == header.arenas.end()) {
    return fail(ErrorCode::NoSpace, "it has {} arenas, which is the most it can have", kMaxArenas);
  }
  const auto number = static_cast<std::uint32_t>(record - header.arenas.begin());
  header.arena_slots.store(std::max(header.arena_slots.load(), number + 1));
  record->lender.store(attachment.client());
  record->segment_id = -1;
  record->numa_node = numa_node;
  record->size = bytes;
  record->reserved_huge_pages = reserved_page_size != 0 ? 1 : 0;
  record->state.store(ArenaState::Committing);
  crash_point("lend: slot claimed");

  const auto create = [&](std::uint64_t length) {
    return Segment::create(attachment.arena_label(number), length, reserved_page_size, numa_node);
  };
  auto segment = create(std::max(bytes, max_bytes));
  if (!segment && max_bytes > bytes) segment = create(bytes);
  if (!segment) {
    record->state.store(ArenaState::Unused);
    return Failure(segment.error());
  }
  record->segment_id = segment->id();
  return NewArena{number, std::move(*segment), bytes};
}

Status finish_arena(Attachment& attachment, const NewArena& arena,
                    std::uint64_t reserved_page_size) {
  crash_point("lend: segment made");
  const auto memory = arena.segment.memory().first(round_up(arena.bytes, page_size()));
  NPUKIT_TRY(reserved_page_size != 0 ? commit_reserved_pages(memory, reserved_page_size)
                                     : commit_pages(memory));
  crash_point("lend: committed");
  IndexHeader& header = attachment.index().header;
  header.arenas[arena.number].state.store(ArenaState::Offered);
  crash_point("lend: offered");
  header.has_offered_arenas.store(1);
  // A stopped writer must not keep a worker from starting: then the next writer accepts the arena.
  (void)IndexWriter::lock(attachment, kAcceptTimeout);
  return {};
}

// `locked` runs its argument with the pool file locked.
template <typename Locked>
Status add_arena(Attachment& attachment, std::uint64_t bytes, int numa_node, Locked locked,
                 std::uint64_t max_bytes = 0) {
  const auto attempt = [&](std::uint64_t reserved_page_size) -> Status {
    NPUKIT_ASSIGN(const NewArena arena, locked([&] {
                    return begin_arena(attachment, bytes, numa_node, reserved_page_size,
                                       reserved_page_size != 0 ? 0 : max_bytes);
                  }));
    Status finished = finish_arena(attachment, arena, reserved_page_size);
    if (!finished) abandon(attachment, arena);
    return finished;
  };
  // Reserved pages cannot grow, so a pool that keeps growing must not use up its arenas.
  const bool must_grow =
      max_bytes != 0 && attachment.index().header.arena_slots.load() >= kMaxArenas / 2;
  const std::uint64_t huge = must_grow ? 0 : topology::reserved_huge_page_size();
  if (huge != 0 && bytes >= huge) {
    const Status on_huge_pages = attempt(huge);
    if (on_huge_pages) return {};
    log(LogLevel::Info, "not using reserved huge pages: {}", on_huge_pages.error().message);
  }
  if (const Status added = attempt(0); !added) {
    return cannot_provide(attachment, bytes, added.error());
  }
  return {};
}

constexpr auto kAlreadyLocked = [](auto action) { return action(); };

bool adopt(Attachment& attachment, std::uint64_t bytes, std::optional<int> numa_node) {
  return std::ranges::any_of(attachment.index().header.arenas, [&](ArenaRecord& arena) {
    if (arena.state.load() < ArenaState::Offered || arena.size != bytes) return false;
    ClientId lender = arena.lender.load();
    return numa_node.value_or(arena.numa_node) == arena.numa_node && !attachment.is_alive(lender) &&
           arena.lender.compare_exchange_strong(lender, attachment.client());
  });
}

}  // namespace

Failure cannot_provide(const Attachment& attachment, std::uint64_t bytes, const Error& cause) {
  return fail(cause.code, "cannot give pool '{}' {}: {}", attachment.name(), format_size(bytes),
              cause.message);
}

Status add_fixed_memory(Attachment& attachment, std::uint64_t bytes) {
  if (topology::reserved_huge_page_size() == 0) {
    if (const Status fits = topology::require_memory(bytes); !fits) {
      return cannot_provide(attachment, bytes, fits.error());
    }
  }
  std::vector<int> nodes = topology::memory_nodes();
  if (bytes < nodes.size() * kMinSpreadBytes) nodes = {topology::current_node()};
  std::uint64_t left = space_for(bytes);
  const std::uint64_t share = round_up(left / nodes.size(), 2 * kMiB);
  for (const int node : nodes) {
    const std::uint64_t part = node == nodes.back() ? left : std::min(share, left);
    if (part != 0) NPUKIT_TRY(add_arena(attachment, part, node, kAlreadyLocked));
    left -= part;
  }
  return {};
}

Status add_default_memory(Attachment& attachment, int numa_node) {
  const bool has_memory = std::ranges::any_of(
      attachment.index().header.arenas,
      [](const ArenaRecord& arena) { return arena.state.load() >= ArenaState::Offered; });
  if (has_memory) return {};
  const std::uint64_t quarter = topology::available_memory().bytes / 4 / kMiB * kMiB;
  attachment.index().header.resize.sizing = Sizing::Default;
  return add_arena(attachment, std::clamp(quarter, kMiB, kDefaultPoolBytes), numa_node,
                   kAlreadyLocked);
}

void settle_unfinished_arenas(Attachment& attachment) {
  auto& arenas = attachment.index().header.arenas;
  for (std::uint32_t number = 0; number < kMaxArenas; ++number) {
    ArenaRecord& arena = arenas[number];
    if (arena.state.load() == ArenaState::Offered) attachment.index().header.has_offered_arenas = 1;
    // Look again after the probe: the lender may have finished just before it went.
    if (arena.state.load() != ArenaState::Committing || attachment.is_alive(arena.lender.load()) ||
        arena.state.load() != ArenaState::Committing) {
      continue;
    }
    for (const SegmentInfo& segment : list_segments()) {
      if (segment.belongs_to(attachment.pool_id()) &&
          (!segment.label || segment.label->arena == number)) {
        remove_segment(segment.id);
      }
    }
    arena.state.store(ArenaState::Unused);
  }
}

Status lend_memory(Attachment& attachment, std::uint64_t bytes, std::optional<int> numa_node) {
  Sizing sizing = Sizing::Default;
  attachment.index().header.resize.sizing.compare_exchange_strong(sizing, Sizing::AsCreated);
  if (adopt(attachment, space_for(bytes), numa_node)) return {};
  return add_arena(attachment, space_for(bytes), numa_node.value_or(topology::current_node()),
                   [&](auto action) { return attachment.with_file_locked(action); });
}

Status add_growing_arena(Attachment& attachment, std::uint64_t bytes, std::uint64_t max_bytes,
                         int numa_node) {
  return add_arena(
      attachment, bytes, numa_node,
      [&](auto action) { return attachment.with_file_locked(action); }, std::max(bytes, max_bytes));
}

}  // namespace npukit::store
