#include "store/tiers/pool/index/extent_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <utility>

#include "base/prefetch.h"
#include "base/radix_sort.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

constexpr int kExtentsPerFenceStep = 4096;
// A pass over all the records prefetches this far.
constexpr std::size_t kRecordsAhead = 96;

std::size_t bin_for(std::uint64_t size) {
  const std::uint64_t granules = size / kPoolGranuleBytes;
  if (granules < 8) return granules;
  const std::size_t shift = std::bit_width(granules) - 4;
  return 8 * shift + (granules >> shift);
}

}  // namespace

std::uint64_t ExtentTable::spare_records() const {
  // Record 0 is never used, and each arena may need one for new space and one for its fence.
  const std::uint64_t usable = max_extents(header_->max_objects) - 1 - 2ULL * kMaxArenas;
  return usable - std::min(usable, state_->in_use.get());
}

ExtentTable::Chain ExtentTable::allocate(std::uint64_t space, int numa_node) {
  Chain chain;
  for (ExtentId* link = &chain.first; space > 0; ++chain.extents) {
    ExtentId id = best_fit(space, numa_node);
    if (id == 0) id = largest();
    unlist(id);
    crash_point("extents: taken");
    Extent& extent = extents_[id];
    if (extent.size > space) {
      add_free({extent.address.bits + space}, extent.size - space, id, extent.after);
      extent.size = space;
    }
    space -= extent.size;
    extent.next = 0;
    *link = id;
    link = &extent.next;
  }
  return chain;
}

void ExtentTable::release(ExtentId first) {
  for (ExtentId next = first; next != 0;) merge_and_list(std::exchange(next, extents_[next].next));
}

ExtentId ExtentTable::merge_and_list(ExtentId id) {
  if (is_free(extents_[id].after)) {
    unlist(extents_[id].after);
    absorb_next(id);
  }
  if (is_free(extents_[id].before)) {
    id = extents_[id].before;
    unlist(id);
    absorb_next(id);
  }
  crash_point("extents: merged");
  list(id);
  return id;
}

void ExtentTable::add_arena(std::uint32_t arena) {
  add_free(Address::start_of(arena), header_->arenas[arena].size, 0, 0);
}

std::uint64_t ExtentTable::limit(std::uint32_t arena) const {
  // With no fence, the difference wraps around to the largest number.
  return std::min(tail(arena).fence.get() - 1, header_->arenas[arena].size.load());
}

void ExtentTable::move_fence(std::uint32_t arena, std::uint64_t offset, ExtentId& cursor) {
  if (cursor == 0 || extents_[cursor].size == 0 || extents_[cursor].address.arena() != arena) {
    cursor = tail(arena).last_extent;
  }
  for (int visited = 0; visited < kExtentsPerFenceStep && limit(arena) != offset; ++visited) {
    const bool falls = offset < limit(arena);
    const std::uint64_t next_byte = falls ? limit(arena) - 1 : limit(arena);
    const Extent& extent = extents_[cursor];
    const std::uint64_t start = extent.address.offset();
    const std::uint64_t end = start + extent.size;
    if (next_byte < start || next_byte >= end) {
      cursor = next_byte < start ? extent.before : extent.after;
      continue;
    }
    const bool was_free = is_free(cursor);
    if (was_free) unlist(cursor);
    tail(arena).fence.set(std::clamp(offset, start, end) + 1);
    crash_point("resize: fence moved");
    if (was_free) cursor = merge_and_list(cursor);
  }
}

std::uint64_t ExtentTable::bytes_before_fences(ExtentId first) const {
  std::uint64_t bytes = 0;
  for (ExtentId id = first; id != 0; id = extents_[id].next) {
    const std::uint64_t start = extents_[id].address.offset();
    const std::uint64_t fence = limit(extents_[id].address.arena());
    bytes += std::clamp(fence, start, start + extents_[id].size) - start;
  }
  return bytes;
}

std::uint64_t ExtentTable::bytes_owned_past_fences() const {
  std::uint64_t bytes = 0;
  for (std::uint32_t arena = 0; arena < header_->arena_slots.load(); ++arena) {
    if (tail(arena).fence.get() == 0) continue;
    bytes += header_->arenas[arena].size - limit(arena) - tail(arena).free_past_fence.get();
  }
  return bytes;
}

void ExtentTable::cut(std::uint32_t arena) {
  const ExtentId id = tail(arena).last_extent;
  if (!is_free(id) || extents_[id].address.offset() < limit(arena)) return;
  unlist(id);
  header_->arenas[arena].size = extents_[id].address.offset();
  crash_point("resize: arena cut");
  header_->arena_resizes.fetch_add(1);
  tail(arena).last_extent = extents_[id].before;
  if (extents_[id].before != 0) extents_[extents_[id].before].after = 0;
  drop_record(id);
}

void ExtentTable::extend(std::uint32_t arena, std::uint64_t size) {
  ArenaRecord& record = header_->arenas[arena];
  tail(arena).fence.set(0);
  // A client that missed a cut and finds the old size again must still learn of the new pages.
  record.growths.fetch_add(1);
  const std::uint64_t old_size = record.size.exchange(size);
  crash_point("resize: arena extended");
  header_->arena_resizes.fetch_add(1);
  const ExtentId id = add_free({Address::start_of(arena).bits + old_size}, size - old_size,
                               tail(arena).last_extent, 0);
  unlist(id);
  merge_and_list(id);
}

ExtentId ExtentTable::best_fit(std::uint64_t space, int numa_node) const {
  ExtentId elsewhere = 0;
  const std::uint32_t arenas = header_->arena_slots.load(std::memory_order_relaxed);
  for (std::uint32_t arena = 0; arena < arenas; ++arena) {
    const ExtentId id = fit_in(header_->free_lists[arena], space);
    if (id == 0) continue;
    if (header_->arenas[arena].numa_node == numa_node) return id;
    if (elsewhere == 0) elsewhere = id;
  }
  return elsewhere;
}

ExtentId ExtentTable::fit_in(const FreeLists& lists, std::uint64_t space) const {
  if (lists.bytes.get() < space) return 0;
  // Equal values are the rule, so the size's own bin usually begins with an exact fit.
  std::size_t bin = bin_for(space);
  if (const ExtentId id = lists.heads[bin]; id != 0 && extents_[id].size >= space) return id;
  for (++bin; bin < FreeLists::kBins; bin = round_up(bin + 1, 64)) {
    const std::uint64_t filled = lists.filled_bins[bin / 64] >> bin % 64;
    if (filled != 0) return lists.heads[bin + std::countr_zero(filled)];
  }
  return 0;
}

ExtentId ExtentTable::largest() const {
  ExtentId best = 0;
  const std::uint32_t arenas = header_->arena_slots.load(std::memory_order_relaxed);
  for (const FreeLists& lists : std::span(header_->free_lists).first(arenas)) {
    for (std::size_t word = lists.filled_bins.size(); word-- > 0;) {
      if (lists.filled_bins[word] == 0) continue;
      const ExtentId id = lists.heads[64 * word + std::bit_width(lists.filled_bins[word]) - 1];
      if (best == 0 || extents_[id].size > extents_[best].size) best = id;
      break;
    }
  }
  return best;
}

ExtentId ExtentTable::new_record() {
  state_->in_use += 1;
  if (const ExtentId id = state_->spare_head; id != 0) {
    state_->spare_head = extents_[id].next;
    return id;
  }
  state_->high_water += 1;
  return static_cast<ExtentId>(state_->high_water.get());
}

void ExtentTable::drop_record(ExtentId id) {
  extents_[id].size = 0;  // This tells move_fence that its cursor is stale.
  extents_[id].next = std::exchange(state_->spare_head, id);
  state_->in_use -= 1;
}

ExtentId ExtentTable::add_free(Address address, std::uint64_t size, ExtentId before,
                               ExtentId after) {
  const ExtentId id = new_record();
  extents_[id] = {.address = address, .size = size, .before = before, .after = after};
  if (before != 0) extents_[before].after = id;
  (after != 0 ? extents_[after].before : tail(address.arena()).last_extent) = id;
  list(id);
  return id;
}

void ExtentTable::list(ExtentId id) {
  Extent& extent = extents_[id];
  const std::uint64_t fence = limit(extent.address.arena());
  extent.previous = 0;
  if (extent.address.offset() >= fence) {
    tail(extent.address.arena()).free_past_fence += extent.size;
    return;
  }
  if (const std::uint64_t open = fence - extent.address.offset(); open < extent.size) {
    add_free({extent.address.bits + open}, extent.size - open, id, extent.after);
    extent.size = open;
  }
  FreeLists& lists = header_->free_lists[extent.address.arena()];
  const std::size_t bin = bin_for(extent.size);
  extent.next = std::exchange(lists.heads[bin], id);
  if (extent.next != 0) extents_[extent.next].previous = id;
  lists.filled_bins[bin / 64] |= 1ULL << bin % 64;
  lists.bytes += extent.size;
  state_->free_bytes += extent.size;
}

void ExtentTable::unlist(ExtentId id) {
  Extent& extent = extents_[id];
  if (extent.address.offset() >= limit(extent.address.arena())) {
    extent.previous = Extent::kOwned;
    tail(extent.address.arena()).free_past_fence -= extent.size;
    return;
  }
  FreeLists& lists = header_->free_lists[extent.address.arena()];
  const std::size_t bin = bin_for(extent.size);
  (extent.previous != 0 ? extents_[extent.previous].next : lists.heads[bin]) = extent.next;
  if (extent.next != 0) extents_[extent.next].previous = extent.previous;
  if (lists.heads[bin] == 0) lists.filled_bins[bin / 64] &= ~(1ULL << bin % 64);
  extent.previous = Extent::kOwned;
  lists.bytes -= extent.size;
  state_->free_bytes -= extent.size;
}

void ExtentTable::absorb_next(ExtentId id) {
  Extent& extent = extents_[id];
  const ExtentId absorbed = extent.after;
  extent.size += extents_[absorbed].size;
  extent.after = extents_[absorbed].after;
  (extent.after != 0 ? extents_[extent.after].before : tail(extent.address.arena()).last_extent) =
      id;
  drop_record(absorbed);
}

std::vector<std::uint32_t> ExtentTable::ready_arenas() const {
  std::vector<std::uint32_t> ready;
  for (std::uint32_t arena = 0; arena < kMaxArenas; ++arena) {
    if (header_->arenas[arena].state.load() == ArenaState::Ready) ready.push_back(arena);
  }
  return ready;
}

void ExtentTable::sort_by_address(std::vector<ExtentId>& ids) const {
  // Sorting the addresses themselves spares a cache miss per comparison.
  std::vector<std::pair<std::uint64_t, ExtentId>> by_address;
  by_address.reserve(ids.size());
  for (const ExtentId id : ids) by_address.emplace_back(extents_[id].address.bits, id);
  radix_sort(by_address, [](const auto& place) { return place.first; });
  std::ranges::transform(by_address, ids.begin(), [](const auto& place) { return place.second; });
}

// An owned extent's address and size are sound, so they show which of its links are too.
ExtentTable::Runs ExtentTable::find_runs(const std::vector<bool>& is_owned) {
  constexpr ExtentId kLookAhead = 16;
  const auto count = static_cast<ExtentId>(is_owned.size());
  Runs runs;
  std::vector<bool> follows(count);
  for (ExtentId id = 1; id < count; ++id) {
    prefetch_line(extents_ + id + kRecordsAhead);
    prefetch_line(&extents_[std::min(extents_[std::min(id + kLookAhead, count - 1)].after, count)]);
    if (!is_owned[id]) continue;
    const Extent& extent = extents_[id];
    const ExtentId after = extent.after;
    if (after < count && is_owned[after] && extents_[after].before == id &&
        extents_[after].address.bits == extent.address.bits + extent.size) {
      follows[after] = true;
    } else {
      runs.lasts.push_back(id);
    }
  }
  for (ExtentId id = 1; id < count; ++id) {
    if (is_owned[id] && !follows[id]) runs.firsts.push_back(id);
  }
  // Runs do not overlap, so this pairs each one's ends.
  sort_by_address(runs.firsts);
  sort_by_address(runs.lasts);
  return runs;
}

void ExtentTable::rebuild(std::vector<bool> is_owned) {
  is_owned[0] = false;
  for (ExtentId first = 1; first < is_owned.size(); ++first) {
    prefetch_line(extents_ + first + kRecordsAhead);
    if (!is_owned[first]) continue;
    for (ExtentId id = extents_[first].next; id != 0 && !is_owned[id]; id = extents_[id].next) {
      is_owned[id] = true;
    }
  }
  const Runs runs = find_runs(is_owned);

  state_->spare_head = 0;
  state_->free_bytes.set(0);
  state_->in_use.set(state_->high_water.get());
  for (ExtentId id = 1; id < is_owned.size(); ++id) {
    if (!is_owned[id]) drop_record(id);
  }
  crash_point("recovery: extent records sorted");

  std::size_t run = 0;
  for (const std::uint32_t arena : ready_arenas()) {
    FreeLists& lists = header_->free_lists[arena];
    lists.bytes.set(0);
    lists.filled_bins = {};
    lists.heads = {};
    tail(arena).free_past_fence.set(0);
    Address at = Address::start_of(arena);
    ExtentId& before = tail(arena).last_extent;
    before = 0;
    const auto free_up_to = [&](std::uint64_t offset) {
      if (offset > at.offset()) add_free(at, offset - at.offset(), before, 0);
    };
    for (; run < runs.firsts.size() && extents_[runs.firsts[run]].address.arena() == arena; ++run) {
      Extent& first = extents_[runs.firsts[run]];
      Extent& last = extents_[runs.lasts[run]];
      free_up_to(first.address.offset());
      first.before = before;
      last.after = 0;
      if (before != 0) extents_[before].after = runs.firsts[run];
      before = runs.lasts[run];
      at = {last.address.bits + last.size};
    }
    free_up_to(header_->arenas[arena].size);
  }
}

void ExtentTable::check(std::span<const Claim> claims, std::vector<std::string>& problems) const {
  std::vector<ExtentId> all;
  std::vector<bool> seen(state_->high_water.get() + 1);
  // Returns the bytes in a chain, or nothing if it leaves the table or meets another.
  const auto walk = [&](ExtentId id, bool owned) -> std::optional<std::uint64_t> {
    std::uint64_t bytes = 0;
    for (; id != 0; id = extents_[id].next) {
      if (id >= seen.size() || seen[id] || (extents_[id].previous == Extent::kOwned) != owned) {
        return std::nullopt;
      }
      seen[id] = true;
      all.push_back(id);
      bytes += extents_[id].size;
    }
    return bytes;
  };

  const auto broken = std::ranges::count_if(
      claims, [&](const Claim& claim) { return walk(claim.first, true) != claim.space; });
  if (broken != 0) problems.push_back(fmt::format("{} values have damaged extents", broken));
  std::uint64_t free = 0;
  for (const std::uint32_t arena : ready_arenas()) {
    const FreeLists& lists = header_->free_lists[arena];
    std::uint64_t listed = 0;
    for (const ExtentId head : lists.heads) listed += walk(head, false).value_or(0);
    if (listed != lists.bytes.get()) {
      problems.push_back(fmt::format("the free lists of arena {} are damaged", arena));
    }
    free += listed;
    // Free extents past the fence are in no list.
    std::uint64_t past_fence = 0;
    std::size_t hops = 0;
    for (ExtentId id = tail(arena).last_extent;
         id != 0 && id < seen.size() && ++hops < seen.size() &&
         extents_[id].address.offset() >= limit(arena);
         id = extents_[id].before) {
      if (!is_free(id)) continue;
      all.push_back(id);
      past_fence += extents_[id].size;
    }
    if (past_fence != tail(arena).free_past_fence.get()) {
      problems.push_back(fmt::format("the free space past the fence of arena {} is wrong", arena));
    }
  }
  if (free != free_bytes() || all.size() != state_->in_use.get()) {
    problems.emplace_back("the totals of free bytes and extents are wrong");
  }

  sort_by_address(all);
  auto next = all.begin();
  for (const std::uint32_t arena : ready_arenas()) {
    std::uint64_t covered = 0;
    bool tiled = true;
    for (ExtentId before = 0; next != all.end() && extents_[*next].address.arena() == arena;) {
      const Extent& extent = extents_[*next];
      tiled = tiled && extent.address.offset() == covered && extent.before == before &&
              (before == 0 || extents_[before].after == *next);
      covered += extent.size;
      before = *next++;
    }
    if (!tiled || covered != header_->arenas[arena].size) {
      problems.push_back(fmt::format("space in arena {} is lost or owned twice", arena));
    }
  }
}

}  // namespace npukit::store
