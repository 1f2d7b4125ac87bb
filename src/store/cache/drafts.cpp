#include "store/cache/drafts.h"

#include <numeric>
#include <unordered_map>

#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/reading.h"
#include "store/tiers/pool/reserving.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {
namespace {

using Drafts = std::vector<Result<DraftPointer>>;

Status check_request(std::string_view key, std::uint64_t size) {
  return is_valid_key(key) ? check_value_size(size) : invalid_key(key);
}

Status check_owner(const Pool& pool, const DraftState& draft) {
  if (draft.pool.get() == &pool) return {};
  return fail(ErrorCode::Closed, "the draft belongs to another store, or to the parent process");
}

Result<DraftPointer> draft_in_buffer(Cache& cache, std::string_view key, std::uint64_t size) {
  Pool& pool = cache.pool;
  NPUKIT_TRY(check_request(key, size));
  NPUKIT_ASSIGN(Buffer buffer, Buffer::allocate(size));
  NPUKIT_ASSIGN(const std::uint64_t serial, pool.foreign_serial(size));
  return std::make_shared<DraftState>(pool, cache.shared_space, key, std::move(buffer), serial);
}

// Tracks the writes of one batch that have begun, and ends them whatever happens.
class Writes {
 public:
  Writes(Pool& pool, std::span<const MappedArena> arenas, std::size_t expected)
      : pool_(pool), to_pool_(pool, arenas, expected), to_buffers_(pool.copier) {
    begun_.reserve(expected);
  }
  Writes(const Writes&) = delete;
  Writes& operator=(const Writes&) = delete;
  ~Writes() {
    const DeviceCopier::Fault interrupted{.may_be_in_flight = true};
    for (const Begun& write : begun_) {
      write.draft->end_write(write.range, write.from_device, has_run_ ? write.fault : &interrupted);
    }
  }

  Status add(std::uint32_t item, const RangeWrite& write) {
    DraftState& draft = *write.draft;
    NPUKIT_ASSIGN(const Range range, validated_range(write, draft.size));
    if (!draft.wanted()) return {};
    NPUKIT_ASSIGN(const std::optional<int> device, pool_.copier.device_of(write));
    NPUKIT_TRY(draft.begin_write(device.has_value()));
    const auto index = static_cast<std::uint32_t>(begun_.size());
    begun_.push_back({item, &draft, range, device.has_value()});
    if (draft.entry != 0) {
      to_pool_.add(index, draft.entry, range, write.pieces, device);
    } else {
      to_buffers_.add_buffer(index, draft.buffer.bytes().subspan(range.offset, range.size),
                             write.pieces, device);
    }
    return {};
  }

  void run(std::span<Status> results) {
    crash_point("draft: about to copy");
    faults_ = to_pool_.run(Direction::ToPool);
    std::ranges::move(to_buffers_.run(Direction::ToPool), std::back_inserter(faults_));
    for (const DeviceCopier::Fault& fault : faults_) {
      begun_[fault.item].fault = &fault;
      results[begun_[fault.item].item] = Failure(fault.error);
    }
    has_run_ = true;
  }

 private:
  struct Begun {
    std::uint32_t item;
    DraftState* draft;
    Range range;
    bool from_device;
    const DeviceCopier::Fault* fault = nullptr;
  };

  Pool& pool_;
  EntryPlan to_pool_;
  Plan to_buffers_;
  std::vector<Begun> begun_;
  std::vector<DeviceCopier::Fault> faults_;
  bool has_run_ = false;
};

void publish_drafts(Pool& pool, std::span<DraftState* const> drafts, Indices indices,
                    std::span<Status> results) {
  const auto step_of = [&](Indices some) {
    std::vector<PendingPut> puts;
    for (const std::uint32_t i : some) {
      const DraftState& draft = *drafts[i];
      puts.push_back(
          {.result = &results[i],
           .key = draft.space->key(draft.key),
           .size = draft.size,
           .stage = draft.wanted() ? PendingPut::Stage::Reserved : PendingPut::Stage::Present,
           .entry = draft.entry,
           .put_at = draft.put_at});
    }
    return puts;
  };
  // The end goes first, as in a put. Each step has one namespace.
  while (!indices.empty()) {
    const Namespace& space = *drafts[indices.back()]->space;
    std::size_t count = 1;
    while (count < std::min(indices.size(), kStepKeys) &&
           drafts[indices[indices.size() - 1 - count]]->space->id == space.id) {
      ++count;
    }
    const auto some = indices.last(count);
    indices = indices.first(indices.size() - some.size());
    std::vector<PendingPut> puts = step_of(some);
    const Status published = publish(pool, space, puts);
    for (const std::uint32_t i : some) {
      if (!drafts[i]->wanted()) continue;
      results[i] = published;
      drafts[i]->end_commit(published.has_value());
    }
  }
}

void send_drafts(Cache& cache, std::span<DraftState* const> drafts, Indices indices,
                 std::span<Status> results) {
  std::vector<ConstPiece> pieces(indices.size());
  std::vector<PutItem> items;
  for (const std::uint32_t i : indices) {
    pieces[items.size()] = {drafts[i]->buffer.bytes().data(), drafts[i]->size};
    items.push_back({drafts[i]->key, {&pieces[items.size()], 1}});
  }
  Statuses sent = cache.put(items, {});
  for (std::size_t at = 0; at < indices.size(); ++at) {
    drafts[indices[at]]->end_commit(sent[at].has_value());
    results[indices[at]] = std::move(sent[at]);
  }
}

}  // namespace

Drafts reserve_drafts(Pool& pool, const OpenNamespace& space, Keys keys,
                      std::span<const std::uint64_t> sizes) {
  std::vector<Status> statuses(keys.size());
  const auto index_of = [&](const PendingPut& put) { return put.result - statuses.data(); };
  std::vector<std::size_t> first(keys.size());
  std::iota(first.begin(), first.end(), 0);
  std::vector<PendingPut> puts;
  puts.reserve(keys.size());
  FirstOfKey first_of_key(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    statuses[i] = check_request(keys[i], sizes[i]);
    if (!statuses[i]) continue;
    puts.push_back({&statuses[i], space->key(keys[i]), sizes[i]});
    first[i] = index_of(first_of_key.find_or_add(puts.back()));
    if (first[i] != i) puts.pop_back();
  }

  // A draft cannot be evicted for a later one, so here the head of a prefix goes first.
  std::ranges::reverse(puts);
  Drafts drafts(keys.size());
  reserve_in_steps(pool, *space, puts, [&](std::span<PendingPut> step) -> Status {
    for (PendingPut& put : step) {
      if (put.stage != PendingPut::Stage::Reserved) continue;
      if (!pool.held_pins.add(put.entry)) return out_of_pins(pool);
      drafts[index_of(put)] = std::make_shared<DraftState>(pool, space, put.key.text, put.entry);
      put.stage = PendingPut::Stage::Ended;
    }
    return {};
  });

  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (first[i] != i) {
      drafts[i] = drafts[first[i]];
    } else if (!statuses[i]) {
      drafts[i] = Failure(std::move(statuses[i].error()));
    } else if (*drafts[i] == nullptr) {
      const Found existing = pool.index.find(*space, space->key(keys[i]));
      drafts[i] = existing ? std::make_shared<DraftState>(pool, space, keys[i], sizes[i], existing)
                           : reserve_drafts(pool, space, {&keys[i], 1}, {&sizes[i], 1}).front();
    }
  }
  return drafts;
}

Drafts make_drafts(Cache& cache, Keys keys, std::span<const std::uint64_t> sizes) {
  Pool& pool = cache.pool;
  if (cache.tier_for({}) == nullptr) return reserve_drafts(pool, cache.shared_space, keys, sizes);
  Drafts drafts;
  std::unordered_map<std::string_view, DraftPointer> made;
  for (const std::string_view key : keys) {
    const auto first = made.find(key);
    drafts.push_back(first != made.end() ? first->second
                                         : draft_in_buffer(cache, key, sizes[drafts.size()]));
    if (drafts.back()) made.emplace(key, *drafts.back());
  }
  return drafts;
}

std::vector<Status> write_ranges(Pool& pool, std::span<const RangeWrite> items) {
  const auto timer = pool.metrics.time(Timed::Put);
  const auto arenas = pool.arenas.current();
  std::vector<Status> results(items.size());
  Writes writes(pool, arenas.value_or(std::span<const MappedArena>()), items.size());
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    results[i] = check_owner(pool, *items[i].draft);
    if (!results[i]) continue;
    results[i] = arenas ? writes.add(i, items[i]) : Failure(arenas.error());
    if (!results[i]) items[i].draft->note_refused_write();
  }
  writes.run(results);
  return results;
}

std::vector<Status> commit_drafts(Cache& cache, std::span<DraftState* const> drafts, Gaps gaps) {
  Pool& pool = cache.pool;
  // Locking in address order keeps two threads that commit the same drafts from deadlocking.
  std::vector<std::uint32_t> order(drafts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::less{}, [&](std::uint32_t i) { return drafts[i]; });
  const auto repeats_last = [&](std::size_t at) {
    return at > 0 && drafts[order[at]] == drafts[order[at - 1]];
  };

  std::vector<Status> results(drafts.size());
  std::vector<std::uint32_t> in_pool;
  std::vector<std::uint32_t> in_buffers;
  for (std::size_t at = 0; at < order.size(); ++at) {
    if (repeats_last(at)) continue;
    DraftState& draft = *drafts[order[at]];
    const Result<bool> begun = check_owner(pool, draft).and_then([&]() -> Result<bool> {
      // A buffer is sent through this cache.
      if (draft.entry != 0 || !draft.wanted() || draft.space->id == cache.space.id) {
        return draft.begin_commit(gaps);
      }
      return fail(ErrorCode::InvalidArgument, "the draft belongs to another namespace");
    });
    if (!begun) {
      results[order[at]] = Failure(begun.error());
    } else if (*begun || !draft.wanted()) {
      (*begun && draft.entry == 0 ? in_buffers : in_pool).push_back(order[at]);
    }
  }
  std::ranges::sort(in_pool);
  std::ranges::sort(in_buffers);
  publish_drafts(pool, drafts, in_pool, results);
  if (!in_buffers.empty()) send_drafts(cache, drafts, in_buffers, results);
  for (std::size_t at = 0; at < order.size(); ++at) {
    if (repeats_last(at)) results[order[at]] = results[order[at - 1]];
  }
  return results;
}

}  // namespace npukit::store
