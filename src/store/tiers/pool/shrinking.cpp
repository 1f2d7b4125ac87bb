#include "store/tiers/pool/shrinking.h"

#include <cstring>
#include <deque>
#include <thread>

#include "base/interruption.h"
#include "store/core/clock.h"
#include "store/tiers/pool/evictor.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/moves.h"
#include "store/tiers/pool/removing.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kSlabsPerSearch = 16;
constexpr std::uint64_t kBytesPerMoveStep = 32 * kMiB;
// Between two holds of the lock, so that a waiting writer has time to wake and take it.
constexpr std::chrono::microseconds kResizePause{50};
constexpr std::chrono::milliseconds kPinPollInterval{1};

Result<IndexWriter> next_step(Pool& pool) {
  std::this_thread::sleep_for(kResizePause);
  NPUKIT_TRY(pool.attachment->usable());
  return IndexWriter::lock(*pool.attachment, pool.timeout);
}

Status check_retained(Pool& pool, std::uint64_t size) {
  NPUKIT_ASSIGN(IndexWriter writer, next_step(pool));
  writer.end_retentions();
  const std::uint64_t retained = pool.index.namespaces.sum(&NamespaceRecord::retained_space);
  if (retained <= size / 2) return {};
  return fail(ErrorCode::NoSpace, "{} are retained, and at most half of a pool can be",
              format_size(retained));
}

// Puts may fill what this frees, so it evicts no more than was too much at the start.
Status evict_down_to(Pool& pool, std::uint64_t size) {
  const Counters& counters = pool.index.header.counters;
  const auto excess = [&] { return std::max(counters.live_space.get(), size) - size; };
  for (std::uint64_t left = excess(); left != 0;) {
    NPUKIT_TRY(InterruptScope::check());
    NPUKIT_ASSIGN(IndexWriter writer, next_step(pool));
    writer.counters().slack.set(0);
    writer.report_reads_to_policy();
    const std::uint64_t before = counters.live_space.get();
    const std::uint64_t mean = before / std::max<std::uint64_t>(counters.objects.get(), 1);
    const std::uint64_t step = std::min({left, excess(), (mean + 1) * kStepKeys});
    if (step == 0) break;
    Evictor evictor(writer);
    evictor.evict_for({evictor.free().bytes + step, 1});
    if (counters.live_space.get() == before) break;
    left -= std::min(left, before - counters.live_space.get());
  }
  return {};
}

// Empties the memory past the fences.
class Mover {
 public:
  explicit Mover(Pool& pool) : pool_(pool), index_(pool.index) {}

  Status run() {
    NPUKIT_TRY(find_entries());
    std::uint64_t least = UINT64_MAX;
    for (Deadline deadline;;) {
      for (std::size_t turns = waiting_.size(); turns > 0;) {
        NPUKIT_TRY(InterruptScope::check());
        NPUKIT_TRY(move_some(turns));
      }
      NPUKIT_ASSIGN(const std::uint64_t left, bytes_left());
      if (left == 0) return {};
      if (left < least) {
        least = left;
        deadline = Clock::now() + pool_.timeout;
      } else if (Clock::now() >= deadline) {
        return fail(ErrorCode::Timeout,
                    "views, leases, drafts or stopped clients have kept {} in place for {} ms. "
                    "Resize again once they have let go",
                    format_size(left), pool_.timeout.count());
      }
      NPUKIT_TRY(InterruptScope::check());
      std::this_thread::sleep_for(kPinPollInterval);
    }
  }

 private:
  struct Run {
    Address address;
    std::uint64_t size;
  };
  struct Copy {
    Move* move;
    EntryStamp stamp;
    std::vector<Run> from;
    std::vector<Run> to;
  };

  [[nodiscard]] std::uint64_t space_of(EntryId id) const {
    return space_for(index_.entries[id].size.load(std::memory_order_relaxed));
  }

  [[nodiscard]] bool is_past_a_fence(EntryId id) const {
    return index_.entries.state(id) != EntryState::Free &&
           index_.extents.bytes_before_fences(index_.entries[id].first_extent) != space_of(id);
  }

  // One search is enough, since nothing new is put past a fence.
  Status find_entries() {
    for (std::uint32_t slab = 1, last = index_.entries.slabs(); slab <= last;) {
      NPUKIT_ASSIGN(const IndexWriter writer, next_step(pool_));
      for (const std::uint32_t end = std::min(last + 1, slab + kSlabsPerSearch); slab < end;
           ++slab) {
        index_.entries.for_each_in_slab(slab, [&](EntryId id) {
          if (is_past_a_fence(id)) waiting_.push_back(id);
        });
      }
    }
    return {};
  }

  Result<std::uint64_t> bytes_left() {
    NPUKIT_ASSIGN(IndexWriter writer, next_step(pool_));
    writer.sweep();
    return index_.extents.bytes_owned_past_fences();
  }

  // Gives some of the next `turns` entries their turn. Those that cannot move yet queue again.
  Status move_some(std::size_t& turns) {
    NPUKIT_ASSIGN(const std::vector<Copy> copies, reserve(turns));
    if (copies.empty()) return {};
    NPUKIT_ASSIGN(const auto arenas, pool_.arenas.current());
    for (const Copy& copy : copies) copy_bytes(arenas, copy);
    crash_point("move: copied");

    NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool_.attachment, pool_.timeout));
    writer.count_pins();
    for (const Copy& copy : copies) {
      const EntryId id = copy.move->entry;
      // The source was not pinned, since that would change its place in the eviction order. If it
      // has gone meanwhile, the copy is dropped.
      if (index_.entries[id].stamp.load() == copy.stamp) {
        writer.is_pinned(id) ? waiting_.push_back(id) : switch_to_copy(index_, *copy.move);
      }
      copy.move->copying = 0;
    }
    writer.sweep();
    return {};
  }

  Result<std::vector<Copy>> reserve(std::size_t& turns) {
    NPUKIT_ASSIGN(IndexWriter writer, next_step(pool_));
    writer.report_reads_to_policy();
    Evictor evictor(writer);
    writer.count_pins();
    auto& moves = index_.header.resize.moves;
    std::span<Move> unseen = moves;
    std::vector<Copy> copies;
    std::uint64_t bytes = 0;
    std::uint64_t returning = 0;
    for (std::size_t seen = 0; turns > 0 && seen < moves.size() && bytes < kBytesPerMoveStep;
         ++seen) {
      const EntryId id = waiting_.front();
      // A value that lies on both sides of a fence frees space by moving, which spares an eviction.
      if (returning != 0 && index_.extents.free_bytes() < space_of(id)) break;
      waiting_.pop_front();
      --turns;
      if (!is_past_a_fence(id)) continue;
      while (!unseen.empty() && unseen.front().chain != 0) unseen = unseen.subspan(1);
      if (unseen.empty() || writer.is_pinned(id) || !make_space(evictor, id)) {
        waiting_.push_back(id);
        continue;
      }
      Move& move = unseen.front();
      begin_move(index_, move, id);
      const Entry& entry = index_.entries[id];
      copies.push_back(
          {&move, entry.stamp.load(), runs_of(entry.first_extent), runs_of(move.chain)});
      bytes += space_of(id);
      returning += index_.extents.bytes_before_fences(entry.first_extent);
    }
    return copies;
  }

  // Tells whether the entry is live, and there is space for its copy. It may evict that very entry.
  bool make_space(Evictor& evictor, EntryId id) {
    const auto is_live = [&] { return index_.entries.state(id) == EntryState::Live; };
    if (!is_live()) return false;
    const Space need{space_of(id), 1};
    const auto fits = [&] {
      return index_.extents.free_bytes() >= need.bytes && index_.extents.spare_records() != 0;
    };
    if (!fits() && !evictor.shortage(need)) evictor.evict_for(need);
    return is_live() && fits();
  }

  [[nodiscard]] std::vector<Run> runs_of(ExtentId first) const {
    std::vector<Run> runs;
    for (ExtentId id = first; id != 0; id = index_.extents[id].next) {
      runs.push_back({index_.extents[id].address, index_.extents[id].size});
    }
    return runs;
  }

  static void copy_bytes(std::span<const MappedArena> arenas, const Copy& copy) {
    const auto bytes_of = [&](Run run) {
      return arenas[run.address.arena()].memory.subspan(run.address.offset(), run.size);
    };
    auto next = copy.to.begin();
    std::span<std::byte> to;
    for (const Run run : copy.from) {
      for (std::span<std::byte> from = bytes_of(run); !from.empty();) {
        if (to.empty()) to = bytes_of(*next++);
        const std::size_t size = std::min(from.size(), to.size());
        std::memcpy(to.data(), from.data(), size);
        from = from.subspan(size);
        to = to.subspan(size);
      }
    }
  }

  Pool& pool_;
  Index& index_;
  std::deque<EntryId> waiting_;
};

}  // namespace

Status set_fences(Pool& pool, const ArenaSizes& sizes) {
  for (const auto& [arena, size] : sizes) {
    for (ExtentId cursor = 0; pool.index.extents.limit(arena) != size;) {
      NPUKIT_ASSIGN(const IndexWriter writer, next_step(pool));
      writer.counters().slack.set(0);
      pool.index.extents.move_fence(arena, size, cursor);
    }
  }
  return {};
}

Status vacate(Pool& pool, const ArenaSizes& sizes) {
  std::uint64_t total = 0;
  for (const auto& [arena, size] : sizes) total += size;
  NPUKIT_TRY(check_retained(pool, total));
  reclaim_dead_values(pool, UINT64_MAX);
  NPUKIT_TRY(evict_down_to(pool, total));
  NPUKIT_TRY(set_fences(pool, sizes));
  return Mover(pool).run();
}

}  // namespace npukit::store
