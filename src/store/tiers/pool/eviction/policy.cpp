#include "store/tiers/pool/eviction/policy.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>
#include <utility>

#include "store/tiers/pool/eviction/policy_state.h"

namespace npukit::store {
namespace {

constexpr std::uint64_t kWeightBytes = 64;
constexpr std::uint64_t kMaxWeight = (1 << 24) - 1;
// A wrong guess makes a depth too large, and this keeps such errors from adding up to an overflow.
constexpr std::uint32_t kMaxDepth = 1 << 24;

constexpr std::int32_t kMaxVotes = 8;
constexpr std::int32_t kVotesPerGuess = 4;

// These spread the cost of opening a band, and of updating the model, over enough keys.
constexpr std::uint64_t kMinUsesPerBand = 64;
constexpr std::uint64_t kMinUsesPerUpdate = 4096;

std::uint64_t bit(std::uint32_t class_index) { return std::uint64_t{1} << class_index; }

void vote(std::int16_t& sum, std::int32_t votes) {
  sum = static_cast<std::int16_t>(std::clamp(sum + votes, -kMaxVotes, kMaxVotes));
}

}  // namespace

// Describes the latest key that had returned, among those before this one in its prefix.
struct Policy::Predecessor {
  Usage usage;
  std::uint32_t level = 0;  // It is 0 unless that key is in this batch.
};

// The pool's later tables lie where format 1 had them, so this size must not change.
std::size_t Policy::memory_bytes(std::uint64_t max_objects) {
  constexpr std::uint64_t kUnit = 64 * kKiB;
  return kUnit + round_up(GhostTable::buckets_for(max_objects) * sizeof(GhostTable::Bucket), kUnit);
}

Policy::Policy(std::byte* memory, std::uint64_t max_objects, NodeTable nodes)
    : state_(reinterpret_cast<PolicyState*>(memory)),
      buckets_(reinterpret_cast<GhostTable::Bucket*>(memory + kGhostTableOffset)),
      max_buckets_((memory_bytes(max_objects) - kGhostTableOffset) / sizeof(GhostTable::Bucket)),
      nodes_(nodes) {}

void Policy::expect(std::uint64_t first_hash, std::uint32_t keys, std::uint64_t bytes,
                    std::uint32_t position) {
  PolicyState& state = *state_;
  const Ghost ghost = ghosts().find(first_hash).value_or(Ghost{});
  const Batch batch{ghost.used_at, position, keys, true};
  const std::uint64_t weight = bytes / kWeightBytes;
  judge_chunk(batch, ghost);
  state.follows_put = state.request.is_next_chunk(batch);
  if (!continues_request(batch)) begin(batch, weight);
  // The victims should be the same as if the rest of the request came in this put.
  state.expected_weight = weight * state.request.ranks_to_put(batch);
  if (state.chunk_votes > 0) {
    state.expected_weight += weight / keys * state.request.keys_after_chunk(batch);
  }
}

void Policy::stored(std::span<const Put> puts, std::uint32_t position) {
  if (puts.empty()) return;
  PolicyState& state = *state_;
  const Use& first = puts.front().use;
  const Stamp from = puts.front().existed ? Stamp{nodes_[first.id].used_at}
                                          : ghosts().find(first.hash).value_or(Ghost{}).used_at;
  const Batch batch{from, position, static_cast<std::uint32_t>(puts.size()), true};
  const bool follows_get = from == 0 && position == 0 && state.request.has_get() &&
                           state.request.includes(batch) && !state.request.is_next_chunk(batch);
  const bool follows_put =
      state.request.batches() == 0 ? state.follows_put : state.request.is_next_chunk(batch);
  begin(batch, puts.size() * weight_of(first));
  // It spends a vote, because a put that the guess wrongly pushes out cannot vote against it.
  if (state.request.is_guess(batch) && state.extension_votes > 0) {
    --state.extension_votes;
  }
  const std::uint32_t depth = state.request.add(batch, state.clock + 1);

  bool after_lost_hit = false;
  std::uint64_t added = 0;
  Predecessor predecessor{.usage = state.prefix};
  for (const Put& put : puts) {
    if (!put.existed) {
      after_lost_hit |= admit(put.use, &put == &puts.back(), predecessor);
      ++added;
      continue;
    }
    // The hit is useless behind a gap in its prefix, which may be in an earlier chunk.
    const Stamp used_at = nodes_[put.use.id].used_at;
    const bool follows_gap =
        after_lost_hit || (state.has_gap && used_at < state.request.first_stamp());
    if (follows_gap && state.stack.lru_keeps(used_at)) state.credit -= kCreditPerHit;
  }
  state.has_gap = after_lost_hit || (state.has_gap && added < puts.size());
  state.prefix = predecessor.usage;

  // The tail goes first, so that each block is newer than the next one.
  std::optional<Usage> successor;
  for (std::size_t i = puts.size(); i-- > 0;) {
    const EntryId id = puts[i].use.id;
    PolicyNode& node = nodes_[id];
    if (node.used_at != 0) {
      withdraw(id);
    } else if (Usage::of(node).origin == Origin::None) {
      successor = Usage::of(node);
    } else if (successor) {
      // A key before one that has returned is not new, but has lost its ghost. In a class of its
      // own it would leave a gap.
      successor->save_to(node);
    }
    node.depth = depth + i;
    node.follows_get = i == 0 && follows_get;
    node.follows_put = i == 0 && follows_put;
    link(id);
  }
  if (added == 0) return;

  if (std::exchange(state.evicted_since_put, false)) {
    state.capacity = state.live_weight;
    state.capacity_keys = state.live_keys;
  }
  state.expected_weight = 0;
  state.stack.let_lru_evict(state.capacity);
  earn_credit(added);
  for (Cohort& cohort : state.cheapest) {
    if (cohort.choice == Cohort::Choice::None) cohort = {};
  }
}

void Policy::read(std::span<const EntryId> ids, std::uint32_t position) {
  if (ids.empty()) return;
  PolicyState& state = *state_;
  // A get may leave out the head of its prefix, which the engine has, or gets in another call.
  const PolicyNode& first = nodes_[ids.front()];
  if (position == 0 && !first.follows_get && !first.follows_put) position = first.depth % kMaxDepth;
  const Batch batch{nodes_[ids.back()].used_at, position, static_cast<std::uint32_t>(ids.size()),
                    false};
  if (state.request.refutes_ranks(batch)) {
    state.credit -= state.request.latest().keys * kCreditPerHit;  // LRU had the whole prompt.
  }
  begin(batch, 0);
  state.has_gap = false;
  state.request.add(batch, state.clock + 1);

  Predecessor predecessor;
  for (const EntryId id : ids) {
    PolicyNode& node = nodes_[id];
    if (node.used_at == 0) continue;  // The batch has it twice.
    if (node.reads < 3) ++node.reads;
    if (!state.stack.lru_keeps(node.used_at)) state.credit += kCreditPerHit;
    const bool is_head = position == 0 && id == ids.front();
    if (node.follows_put) {
      vote(state.chunk_votes, is_head ? -kVotesPerGuess : 1);
      node.follows_put = false;
    }
    if (node.follows_get) {
      vote(state.extension_votes, is_head ? -kVotesPerGuess : kVotesPerGuess);
      node.follows_get = false;
    }
    withdraw(id);
    note_use(node, node.used_at, predecessor);
    node.used_at = 0;
  }
  if (predecessor.level != 0) state.prefix = predecessor.usage;

  for (std::size_t i = ids.size(); i-- > 0;) {
    PolicyNode& node = nodes_[ids[i]];
    if (node.used_at != 0) continue;
    node.depth = position + i;
    link(ids[i]);
  }
  earn_credit(ids.size());
}

void Policy::read(const Use& use) {
  PolicyNode& node = nodes_[use.id];
  if (!state_->stack.lru_keeps(node.used_at)) state_->credit += kCreditPerHit;
  withdraw(use.id);
  Usage::of(node).after_return_at(kLevels).save_to(node);
  link(use.id);
  earn_credit(1);
}

void Policy::prefetch_ghost(std::uint64_t hash) const { ghosts().prefetch(hash); }

void Policy::evicted(const Use& use) {
  PolicyState& state = *state_;
  const PolicyNode& node = nodes_[use.id];
  const Ghost ghost{.used_at = node.used_at,
                    .usage = Usage::of(node),
                    .early = state.stack.lru_keeps(node.used_at) && use.id != oldest(),
                    .chunk = node.follows_put && node.depth != 0};
  grow_ghost_table();
  ghosts().remember(use.hash, ghost);
  if (ghost.early) state.stack.add_early_ghost(ghost.used_at);
  unlink(use.id);
  state.evicted_since_put = true;
}

void Policy::removed(const Use& use) { withdraw(use.id); }

void Policy::postpone(EntryId id) {
  withdraw(id);
  link(id);
}

Stamp Policy::clock() const { return state_->clock; }

void Policy::advance_clock(Stamp now) { state_->clock = std::max(state_->clock, now); }

Stamp Policy::earliest_use() const {
  const EntryId id = oldest();
  return id == 0 ? 0 : Stamp{nodes_[id].used_at};
}

std::uint64_t Policy::touched_bytes() const {
  return sizeof(PolicyState) + state_->ghost_buckets * sizeof(GhostTable::Bucket);
}

std::atomic_ref<std::uint64_t> Policy::ghost_buckets() const {
  return std::atomic_ref(state_->ghost_buckets);
}

std::uint32_t Policy::weight_of(const Use& use) {
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(use.bytes / kWeightBytes, 1, kMaxWeight));
}

std::uint64_t Policy::buckets_for(std::uint64_t live_keys) const {
  return std::min(GhostTable::buckets_for(live_keys), max_buckets_);
}

GhostTable Policy::ghosts() const {
  return {buckets_, ghost_buckets().load(std::memory_order_relaxed), &state_->clock};
}

// To order chunks by depth departs from LRU, so it needs evidence and credit.
bool Policy::continues_request(const Batch& batch) const {
  const PolicyState& state = *state_;
  if (!state.request.includes(batch)) return false;
  return !state.request.is_next_chunk(batch) || (state.chunk_votes > 0 && state.credit >= 0);
}

// The stack follows the order by depth, so it cannot see what a wrong one loses. A chunk that
// returns without the keys before it was none, and LRU had it newer by up to a request's keys.
void Policy::judge_chunk(const Batch& batch, const Ghost& ghost) {
  PolicyState& state = *state_;
  if (!ghost.chunk || state.request.was_adjacent(batch)) return;
  if (!state.stack.lru_keeps(ghost.used_at + state.capacity_keys)) return;
  state.credit -= batch.keys * kCreditPerHit;
  vote(state.chunk_votes, -kVotesPerGuess);
}

void Policy::begin(const Batch& batch, std::uint64_t weight) {
  PolicyState& state = *state_;
  if (state.timeline.size() == 0) state.timeline.reset(state.clock + 1);
  const std::uint64_t length = state.timeline.newest_length();
  const bool is_overdue =
      length >= 2 * state.capacity && state.uses - state.band_opened_at >= 2 * kMinUsesPerBand;
  const bool is_included = continues_request(batch) && !is_overdue;
  if (is_included && (!state.request.is_guess(batch) || state.extension_votes > 0)) return;

  // A band must not end within a request, whose later puts might then evict the earlier ones. So it
  // also goes on for a put that may be the next rank's, or the next chunk, or the shorter last one.
  const Batch& latest = state.request.latest();
  const bool is_equal = latest.is_put && batch.keys == latest.keys;
  const bool is_last = batch.keys < latest.keys && (batch.from == 0 || state.puts_are_equal);
  const std::uint64_t limit =
      batch.keys == 1 && is_equal ? Request::kMaxRanks * weight : UINT64_MAX;
  const bool may_belong = batch.is_put && (!latest.is_put || is_equal || is_last) &&
                          length < std::min(limit, state.capacity);
  const bool was_begun = state.request.batches() == 0;  // By expect().
  if (!was_begun) state.puts_are_equal = batch.is_put && is_equal;
  state.prefix = {};
  order_by_depth(std::exchange(state.request, state.request.next(state.model.has_learnt())));
  if (is_included || may_belong || was_begun) return;
  if (length * kBandsPerCapacity < state.capacity) return;
  if (state.uses - state.band_opened_at < kMinUsesPerBand) return;
  open_band();
  if (state.uses - state.model_updated_at < kMinUsesPerUpdate) return;
  state.model_updated_at = state.uses;
  state.model.update();
}

void Policy::open_band() {
  PolicyState& state = *state_;
  state.timeline.open(state.clock + 1, state.capacity, state.model);
  state.band_opened_at = state.uses;
  state.cheapest = {};
}

// Makes a request's deepest keys its oldest, so that what stays of it is every rank's head.
void Policy::order_by_depth(const Request& request) {
  if (request.batches() < 2 || state_->credit < 0) return;
  PolicyState& state = *state_;
  const auto for_each_key = [&](auto visit) {
    const Timeline::Keys& keys = state.timeline.keys(state.timeline.size() - 1);
    for (std::uint64_t rest = keys.stored_classes; rest != 0; rest &= rest - 1) {
      for (EntryId id = state.lists[std::countr_zero(rest)].newest;
           id != 0 && nodes_[id].used_at >= request.first_stamp(); id = nodes_[id].older) {
        visit(id, std::min(nodes_[id].depth - request.least_depth(), request.keys()));
      }
    }
  };
  // This is a counting sort.
  std::vector<std::uint32_t> starts(request.keys() + 2);
  for_each_key([&](EntryId, std::uint32_t depth) { ++starts[depth + 1]; });
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  if (starts[1] == starts.back()) return;  // Each batch had one key.
  std::vector<EntryId> ids(starts.back());
  for_each_key([&](EntryId id, std::uint32_t depth) { ids[starts[depth]++] = id; });
  for (std::size_t i = ids.size(); i-- > 0;) postpone(ids[i]);
}

bool Policy::admit(const Use& use, bool ends_batch, Predecessor& predecessor) {
  PolicyState& state = *state_;
  PolicyNode& node = nodes_[use.id];
  node = {.weight = weight_of(use)};
  const std::optional<Ghost> ghost = ghosts().take(use.hash);
  if (!ghost) {
    state.model.admit(predecessor.usage, ends_batch).save_to(node);
    state.timeline.pass(node.weight);
    ++state.uses;
    return false;
  }

  ghost->usage.save_to(node);
  uncount(ghost->used_at, ghost->usage, node.weight);
  note_use(node, ghost->used_at, predecessor);
  if (!ghost->early || !state.stack.lru_keeps(ghost->used_at)) return false;
  state.stack.drop_early_ghost(ghost->used_at);
  state.credit -= kCreditPerHit;
  return true;
}

void Policy::note_use(PolicyNode& node, Stamp last_use, Predecessor& predecessor) {
  PolicyState& state = *state_;
  const std::uint32_t level = state.timeline[state.timeline.band_of(last_use)].level;
  state.model.count_return(Usage::of(node), level, node.weight);
  // A use so soon is another rank's or a decoder's, and says nothing of the next request.
  if (level == 0) return;
  state.timeline.pass(node.weight);
  ++state.uses;
  // A key that has not been used without its predecessor has the same future.
  const Usage usage = Usage::of(node).after_return_at(level);
  const bool is_new = static_cast<Origin>(node.origin) != Origin::None;
  if (level > predecessor.level || (usage.grade > predecessor.usage.grade && !is_new)) {
    predecessor = {usage, level};
  }
  predecessor.usage.save_to(node);
}

void Policy::earn_credit(std::uint64_t uses) {
  PolicyState& state = *state_;
  state.capacity_keys = std::max(state.capacity_keys, state.live_keys);
  state.credit = std::min(state.credit + static_cast<std::int64_t>(uses), state.max_credit());
}

// Growing forgets the ghosts, so it waits until it is worth that, and writes off the early ones.
void Policy::grow_ghost_table() {
  PolicyState& state = *state_;
  const std::uint64_t wanted = buckets_for(state.live_keys);
  if (wanted <= state.ghost_buckets + state.ghost_buckets / 2) return;
  ghost_buckets().store(wanted, std::memory_order_relaxed);
  state.credit -= state.credit_at_risk();
}

void Policy::link(EntryId id) {
  PolicyState& state = *state_;
  PolicyNode& node = nodes_[id];
  const std::uint32_t c = Usage::of(node).class_index();
  ClassList& list = state.lists[c];
  node.older = list.newest;
  node.newer = 0;
  node.used_at = ++state.clock;
  if (list.newest != 0) {
    nodes_[list.newest].newer = id;
  } else {
    list = {.oldest = id, .oldest_use = node.used_at};
    state.listed_classes |= bit(c);
  }
  list.newest = id;

  Timeline::Keys& keys = state.timeline.keys(state.timeline.size() - 1);
  if (keys.first[c] == 0) keys.first[c] = id;
  keys.stored_classes |= bit(c);
  keys.weights[c] += node.weight;

  ++state.live_keys;
  state.live_weight += node.weight;
  state.capacity = std::max(state.capacity, state.live_weight);
  state.stack.push(node.used_at, node.weight, state.capacity);
}

void Policy::unlink(EntryId id) {
  PolicyState& state = *state_;
  const PolicyNode& node = nodes_[id];
  const std::uint32_t c = Usage::of(node).class_index();
  ClassList& list = state.lists[c];
  (node.older != 0 ? nodes_[node.older].newer : list.oldest) = node.newer;
  (node.newer != 0 ? nodes_[node.newer].older : list.newest) = node.older;
  if (list.oldest == 0) state.listed_classes &= ~bit(c);

  const std::uint32_t band = state.timeline.band_of(node.used_at);
  if (Timeline::Keys& keys = state.timeline.keys(band); keys.first[c] == id) {
    const Stamp next_use = node.newer != 0 ? Stamp{nodes_[node.newer].used_at} : 0;
    if (node.older == 0) list.oldest_use = next_use;
    keys.first[c] = state.timeline.holds(band, next_use) ? node.newer : 0;
    if (keys.first[c] == 0) keys.stored_classes &= ~bit(c);
  }

  --state.live_keys;
  state.live_weight -= node.weight;
}

void Policy::withdraw(EntryId id) {
  const PolicyNode& node = nodes_[id];
  uncount(node.used_at, Usage::of(node), node.weight);
  unlink(id);
}

void Policy::uncount(Stamp used_at, Usage usage, std::uint64_t weight) {
  Timeline& timeline = state_->timeline;
  std::uint64_t& counted = timeline.keys(timeline.band_of(used_at)).weights[usage.class_index()];
  // A ghost may return with another size, or be another key's.
  counted -= std::min(counted, weight);
  state_->stack.erase(used_at, weight);
}

}  // namespace npukit::store
