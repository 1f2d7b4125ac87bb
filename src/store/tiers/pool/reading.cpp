#include "store/tiers/pool/reading.h"

#include <cstring>

#include "store/core/call_position.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {
namespace {

// Beyond this, the prefetches wait for one another.
constexpr std::uint64_t kPrefetchedBytes = kKiB;

Status check_pinned(const Pool& pool, Found found, std::uint64_t buffer_size) {
  if (!found || !survived(pool, found)) return no_such_key();
  const std::uint64_t size = pool.index.entries[found.id].size.load(std::memory_order_relaxed);
  if (size == buffer_size) return {};
  return size_mismatch(size, buffer_size);
}

void read_step(Pool& pool, const Namespace& space, std::span<const GetItem> items,
               std::span<Status> results, std::size_t position, Flow flow) {
  std::vector<std::string_view> keys(items.size());
  std::ranges::transform(items, keys.begin(), &GetItem::key);
  const std::vector<Found> found = find_all(pool, space, keys);
  crash_point("get: found");

  ScopedPins pins(pool.index.pins, pool.attachment->client());
  std::size_t pieces = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (found[i] && !pins.add(found[i].id)) results[i] = out_of_pins(pool);
    pieces += items[i].pieces.size();
  }
  pins.fence();
  crash_point("get: pinned");
  const auto arenas = pool.arenas.current();
  if (!arenas) {
    std::ranges::fill(results, Status(Failure(arenas.error())));
    return;
  }

  EntryPlan plan(pool, *arenas, pieces);
  std::vector<Found> reads;
  reads.reserve(items.size());
  std::uint64_t bytes = 0;
  const auto add_to_plan = [&](std::uint32_t i) -> Status {
    NPUKIT_ASSIGN(const std::uint64_t size, validated_size(items[i]));
    NPUKIT_TRY(check_pinned(pool, found[i], size));
    NPUKIT_ASSIGN(const std::optional<int> device, pool.copier.device_of(items[i]));
    plan.add(i, found[i].id, items[i].pieces, device);
    reads.push_back(found[i]);
    bytes += size;
    return {};
  };
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    if (results[i]) results[i] = add_to_plan(i);
  }
  pool.index.reads.append(reads, position);
  pool.metrics.count(flow, reads.size(), bytes);
  crash_point("get: about to copy");
  for (auto& fault : plan.run(Direction::FromPool)) {
    results[fault.item] = Failure(std::move(fault.error));
  }
  crash_point("get: copied");
}

// The next put would have to count the pins and the reads of a large call. Their maker does that
// instead, if it need not wait.
void report_to_writers(Pool& pool) {
  const IndexHeader& header = pool.index.header;
  if (header.writer_lock.load(kRelaxed) != 0 || header.needs_recovery.load(kRelaxed) != 0) return;
  if (auto writer = IndexWriter::lock(*pool.attachment, {})) {
    writer->count_pins();
    writer->report_reads_to_policy();
  }
}

// Once the pin is revoked the extents may be another value's, so each is checked before its use.
std::vector<ConstPiece> pieces_unless_revoked(const Index& index,
                                              std::span<const MappedArena> arenas, EntryId id,
                                              const PinCells& pins) {
  std::vector<ConstPiece> pieces;
  Entry& entry = index.entries[id];
  ExtentId next = std::atomic_ref(entry.first_extent).load(std::memory_order_acquire);
  for (std::uint64_t left = entry.size.load(std::memory_order_relaxed); left > 0;) {
    const Extent& extent = index.extents[next];
    const Address address = extent.address;
    const std::uint64_t size = std::min(left, extent.size);
    next = extent.next;
    if (pins.is_revoked()) return {};
    pieces.push_back({&arenas[address.arena()].memory[address.offset()], size});
    left -= size;
  }
  return pieces;
}

}  // namespace

Failure out_of_pins(const Pool& pool) {
  return fail(ErrorCode::NoSpace, "pool '{}' has no space for more pins: release some views",
              pool.attachment->name());
}

std::vector<Found> find_all(const Pool& pool, const Namespace& space, Keys keys) {
  const Span span("npukit.look_up");
  std::vector<Found> found(keys.size());
  pool.index.find(space, keys, found);
  return found;
}

Statuses read_batch(Pool& pool, const Namespace& space, std::span<const GetItem> items, Flow flow) {
  Statuses results(items.size());
  // The last step goes first, so that the head of a prefix is the most recently read.
  for (std::size_t end = items.size(); end > 0;) {
    const std::size_t count = std::min(end, kStepKeys);
    end -= count;
    read_step(pool, space, items.subspan(end, count), std::span(results).subspan(end, count),
              CallPosition::current() + end, flow);
  }
  return results;
}

Result<std::uint64_t> DirectRead::pin(const Namespace& space, std::string_view key) {
  found_ = pool_.index.find(space, space.key(key));
  if (!found_) return no_such_key();
  if (!pins_.add(found_.id)) return out_of_pins(pool_);
  pins_.fence();
  if (!survived(pool_, found_)) return no_such_key();
  NPUKIT_ASSIGN(arenas_, pool_.arenas.current());
  // The value is seldom in a cache, so its start is prefetched while the caller makes a buffer.
  for_each_run(pool_.index, arenas_, found_.id, {0, kPrefetchedBytes},
               [](std::uint32_t, std::span<std::byte> run) { prefetch_lines(run); });
  return pool_.index.entries[found_.id].size.load(std::memory_order_relaxed);
}

void DirectRead::copy_to(void* buffer) const {
  pool_.index.reads.append({&found_, 1});
  crash_point("get: about to copy");
  auto* const first = static_cast<std::byte*>(buffer);
  std::byte* to = first;
  for_each_run(pool_.index, arenas_, found_.id, [&](std::uint32_t, std::span<std::byte> run) {
    std::memcpy(to, run.data(), run.size());
    to += run.size();
  });
  pool_.metrics.count(Flow::MemoryHit, 1, static_cast<std::uint64_t>(to - first));
}

Status read_directly(Pool& pool, const Namespace& space, const GetItem& item) {
  NPUKIT_ASSIGN(const std::uint64_t buffer_size, validated_size(item));
  DirectRead read(pool);
  NPUKIT_ASSIGN(const std::uint64_t size, read.pin(space, item.key));
  if (size != buffer_size) return size_mismatch(size, buffer_size);
  read.copy_to(item.pieces[0].data);
  return {};
}

std::vector<Result<Pinned>> pin_values(Pool& pool, const Namespace& space, Keys keys,
                                       Purpose purpose, PinKind kind) {
  HeldPins& pins = kind == PinKind::Held ? pool.held_pins : pool.brief_pins;
  std::vector<Result<Pinned>> values;
  values.reserve(keys.size());
  for (const Found found : find_all(pool, space, keys)) {
    if (!found) {
      const std::string_view key = keys[values.size()];
      values.emplace_back(is_valid_key(key) ? no_such_key() : invalid_key(key));
    } else if (!pins.add(found.id)) {
      values.emplace_back(out_of_pins(pool));
    } else {
      auto unpin = [owner = pool.shared_from_this(), &pins, id = found.id](const void*) {
        if (!owner->inherited()) pins.remove(id);
      };
      values.emplace_back(Pinned{std::shared_ptr<const void>(&pool, std::move(unpin)), found});
    }
  }
  fence_pins();
  crash_point("view: pinned");

  std::vector<Found> reads;
  for (Result<Pinned>& value : values) {
    if (value && !survived(pool, value->found)) value = no_such_key();
    if (!value) continue;
    value->size = pool.index.entries[value->found.id].size.load(std::memory_order_relaxed);
    if (purpose == Purpose::Read) reads.push_back(value->found);
  }
  pool.index.reads.append(reads);
  if (keys.size() >= kStepKeys) report_to_writers(pool);
  return values;
}

Result<std::vector<ConstPiece>> pieces_of(Pool& pool, EntryId pinned) {
  NPUKIT_ASSIGN(const auto arenas, pool.arenas.current());
  std::vector<ConstPiece> pieces;
  for_each_run(pool.index, arenas, pinned, [&](std::uint32_t, std::span<std::byte> run) {
    pieces.push_back({run.data(), run.size()});
  });
  return pieces;
}

std::vector<std::optional<Held>> hold_revocably(Pool& pool, const Namespace& space, Keys keys) {
  for (;;) {
    const auto pins =
        std::make_shared<PinCells>(pool.index.pins, pool.attachment->client(), PinKind::Revocable);
    const std::vector<Found> found = find_all(pool, space, keys);
    std::vector<PinCells::Cell*> cells(keys.size());
    std::ranges::transform(found, cells.begin(),
                           [&](Found one) { return one ? pins->pin(one.id) : nullptr; });
    fence_pins();
    crash_point("view: pinned");

    std::vector<std::optional<Held>> values(keys.size());
    const auto arenas = pool.arenas.current();
    for (std::size_t i = 0; arenas && i < keys.size(); ++i) {
      if (cells[i] == nullptr || !survived(pool, found[i])) continue;
      const EntryId id = found[i].id;
      values[i] = Held{.pin = {&pool, [pins, cell = cells[i]](const void*) { pins->unpin(cell); }},
                       .pieces = pieces_unless_revoked(pool.index, *arenas, id, *pins),
                       .size = pool.index.entries[id].size.load(kRelaxed),
                       .serial = found[i].stamp.serial(),
                       .put_at = pool.index.meta(id).put_at.load(kRelaxed),
                       .is_revoked = [pins] { return pins->is_revoked(); }};
    }
    if (!pins->is_revoked()) return values;
  }
}

}  // namespace npukit::store
