#include "native/gva/joining.h"

#include "base/log.h"
#include "store/cache/looking_up.h"
#include "store/cache/waiting_parts.h"
#include "store/core/indices.h"

namespace npukit::memcache {
namespace {

// vLLM-Ascend pads each rank's shard of a value to a multiple of this.
constexpr std::uint64_t kShardAlignment = 2 * kMiB;

// Of a value in equal shards, with or without padding, this is the one that starts with the range.
std::uint64_t shard_number(Range first) {
  const bool may_be_padded = first.offset % kShardAlignment == 0;
  return first.offset / (may_be_padded ? round_up(first.size, kShardAlignment) : first.size);
}

struct Joiner {
  enum class State : std::uint8_t { Open, Whole, Waits, AlreadyStored };

  DraftState* draft = nullptr;
  State state = State::Open;
  bool has_put_marker = false;
  std::string last_part;

  void give_up(std::string_view cause) {
    log(LogLevel::Info, "a finished part of a value is dropped: {}", cause);
    state = State::Waits;
  }
};

// Returns what must be put next, if anything.
std::optional<NewPart> advance(Cache& cache, Joiner& joiner, const WaitingParts& waiting) {
  DraftState& draft = *joiner.draft;
  RangeSet others;
  for (const WaitingPart& part : waiting.parts) {
    if (part.value_size != draft.size) continue;
    for (const Range range : part.ranges) others.insert(range);
  }
  RangeSet all = others;
  for (const Range range : draft.written().ranges()) all.insert(range);

  if (is_whole_with_padding(all, draft.size)) {
    joiner.state = Joiner::State::Whole;
    for (const WaitingPart& part : waiting.parts) {
      if (part.value_size != draft.size) continue;
      if (const Status copied = copy_part(cache, part, draft); !copied) {
        joiner.give_up(copied.error().message);
        break;
      }
    }
    return std::nullopt;
  }
  if (all == others) {
    joiner.state = Joiner::State::Waits;
    return std::nullopt;
  }
  const bool has_vanished = waiting.ids.empty()
                                ? std::exchange(joiner.has_put_marker, true)
                                : !joiner.last_part.empty() && !waiting.has(joiner.last_part);
  if (has_vanished) {
    joiner.give_up("it was evicted or removed at once, or its host does not answer");
    return std::nullopt;
  }
  Result<NewPart> next = next_part(draft, waiting, shard_number(draft.written().ranges().front()));
  if (!next) {
    joiner.give_up(next.error().message);
    return std::nullopt;
  }
  if (!waiting.ids.empty()) joiner.last_part = next->name;
  return std::move(*next);
}

// Each writer looks again after its put, so of two that finish together, one sees the other.
void run_round(Cache& cache, std::span<Joiner* const> joiners) {
  std::vector<std::string_view> keys;
  for (const Joiner* const joiner : joiners) keys.emplace_back(joiner->draft->key);
  std::vector<WaitingParts> waiting = find_waiting_parts(cache, keys);
  // This comes second, since another writer stores the value before it removes the parts.
  const std::vector<bool> stored = probe(cache, keys);

  std::vector<NewPart> parts;
  std::vector<Joiner*> putters;
  for (std::size_t i = 0; i < joiners.size(); ++i) {
    if (stored[i]) {
      joiners[i]->state = Joiner::State::AlreadyStored;
    } else if (std::optional<NewPart> part = advance(cache, *joiners[i], waiting[i])) {
      parts.push_back(std::move(*part));
      putters.push_back(joiners[i]);
    }
  }
  waiting.clear();
  const std::vector<Status> results = put_parts(cache, parts);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    if (!results[i]) putters[i]->give_up(results[i].error().message);
  }
}

}  // namespace

bool is_whole_with_padding(const RangeSet& written, std::uint64_t size) {
  if (written.covers(size)) return true;
  const std::vector<Range> ranges = written.ranges();
  if (ranges.size() < 2) return false;
  const std::uint64_t length = ranges.front().size;
  const std::uint64_t stride = round_up(length, kShardAlignment);
  std::uint64_t start = 0;
  for (const Range range : ranges) {
    if (range.offset != start || range.size != length) return false;
    start += stride;
  }
  return start == size;
}

std::vector<Status> commit_or_join(Cache& cache, std::span<DraftState* const> drafts) {
  std::vector<Status> results(drafts.size());
  std::vector<Joiner> joiners(drafts.size());
  std::vector<Joiner*> open;
  for (std::size_t i = 0; i < drafts.size(); ++i) {
    joiners[i].draft = drafts[i];
    // The commit refuses the gap of a failed write, which could otherwise pass for padding.
    if (drafts[i]->is_covered() || drafts[i]->has_failed_write() ||
        is_whole_with_padding(drafts[i]->written(), drafts[i]->size)) {
      joiners[i].state = Joiner::State::Whole;
    } else {
      open.push_back(&joiners[i]);
    }
  }
  const std::vector<Joiner*> partial = open;
  while (!open.empty()) {
    run_round(cache, open);
    std::erase_if(open, [](const Joiner* joiner) { return joiner->state != Joiner::State::Open; });
  }

  const auto whole = indices_where(
      drafts.size(), [&](std::uint32_t i) { return joiners[i].state == Joiner::State::Whole; });
  scatter(commit_drafts(cache, pick(drafts, whole), Gaps::Zero), whole, results);

  std::vector<std::string_view> stored;
  for (const Joiner* const joiner : partial) {
    if (joiner->state != Joiner::State::Waits && results[joiner - joiners.data()])
      stored.emplace_back(joiner->draft->key);
  }
  if (stored.empty()) return results;
  // Writers on other hosts must find the value before they can miss its parts.
  cache.cluster.wait_until_published();
  discard_waiting_parts(cache, stored);
  return results;
}

}  // namespace npukit::memcache
