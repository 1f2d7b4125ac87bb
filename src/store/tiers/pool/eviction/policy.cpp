#include "store/tiers/pool/eviction/policy.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "store/tiers/pool/eviction/policy_state.h"

namespace npukit::store {
namespace {

constexpr std::uint64_t kWeightBytes = 64;

constexpr std::int32_t kMaxVotes = 8;
constexpr std::int32_t kVotesPerGuess = 4;

std::uint32_t promoted(std::uint32_t reuse_class) {
  return std::clamp(reuse_class + 1, kNewClass + 1, kClasses - 1);
}

}  // namespace

std::size_t Policy::memory_bytes(std::uint64_t max_objects) {
  const std::uint64_t ghost_bytes =
      GhostTable::buckets_for(max_objects) * sizeof(GhostTable::Bucket);
  return kGhostTableOffset + round_up(ghost_bytes, kGhostTableOffset);
}

Policy::Policy(std::byte* memory, std::uint64_t max_objects, NodeTable nodes)
    : state_(reinterpret_cast<PolicyState*>(memory)),
      buckets_(reinterpret_cast<GhostTable::Bucket*>(memory + kGhostTableOffset)),
      max_objects_(max_objects),
      nodes_(nodes) {}

void Policy::stored(std::span<const Put> batch) {
  if (batch.empty()) return;
  PolicyState& state = *state_;
  state.last_put_at = state.clock + 1;

  for (const Put& put : batch) ghosts().prefetch(put.use.hash);
  bool after_lost_hit = false;
  for (const Put& put : batch) {
    if (!put.existed) {
      after_lost_hit |= admit(put.use);
    } else if (after_lost_hit && state.stack.lru_keeps(nodes_[put.use.id].used_at)) {
      state.credit -= kCreditPerHit;  // The hit is useless behind a gap in its prefix.
    }
  }

  // The tail goes first, so that each block is newer than the next one, and of no lower class.
  std::uint32_t min_class = kNewTailClass;
  for (std::size_t i = batch.size(); i-- > 0;) {
    const EntryId id = batch[i].use.id;
    PolicyNode& node = nodes_[id];
    if (node.used_at != 0) withdraw(id);
    node.reuse_class = std::max<std::uint32_t>(node.reuse_class, min_class);
    min_class = std::max<std::uint32_t>(node.reuse_class, kNewClass);
    node.parent = i != 0 ? batch[i - 1].use.id : state.run.tail;
    node.parent_is_guess = i == 0 && node.parent != 0;
    link(id);
  }
  refresh_run();

  if (std::exchange(state.evicted_since_put, 0) != 0) state.capacity = state.live_weight;
  state.stack.let_lru_evict(state.capacity);
}

void Policy::read(const Use& use) {
  PolicyState& state = *state_;
  PolicyNode& node = nodes_[use.id];
  if (state.has_been_full()) {
    state.tuner.count_reuse(node.reuse_class, state.stack.level(node.used_at));
  }
  if (!state.stack.lru_keeps(node.used_at)) state.credit += kCreditPerHit;
  withdraw(use.id);
  node.reuse_class = promoted(node.reuse_class);
  link(use.id);
  extend_run(use.id);
  count_use();
}

EntryId Policy::victim() const {
  const PolicyState& state = *state_;
  const Tuner::Bonuses& bonuses = state.tuner.bonuses();
  const EntryId lru_victim = oldest();
  if (lru_victim == 0 || bonuses.back() == 0) return lru_victim;

  const bool can_take_risk = state.credit >= state.credit_at_risk() + kCreditPerHit;
  EntryId choice = 0;
  std::pair<int, Stamp> min_claim;
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    const EntryId id = state.lists[c].oldest;
    if (id == 0) continue;
    const Stamp used_at = nodes_[id].used_at;
    const bool spared =
        used_at >= state.last_put_at || (!can_take_risk && state.stack.lru_keeps(used_at));
    if (spared && id != lru_victim) continue;
    if (choice != 0 && used_at > min_claim.second) continue;  // It is newer, with no smaller bonus.
    const std::uint32_t level = state.stack.level(used_at, band_guesses_[c]);
    if (level == kLevels) return lru_victim;  // No bonus reaches below the stack.
    if (level == 0 && id != lru_victim) continue;
    const std::pair claim{static_cast<int>(bonuses[c]) - static_cast<int>(level), used_at};
    if (choice == 0 || claim < min_claim) {
      choice = id;
      min_claim = claim;
    }
  }
  return choice;
}

void Policy::prefetch_ghost(std::uint64_t hash) const { ghosts().prefetch(hash); }

void Policy::evicted(const Use& use) {
  PolicyState& state = *state_;
  const PolicyNode& node = nodes_[use.id];
  const Ghost ghost{.used_at = node.used_at,
                    .reuse_class = static_cast<std::uint32_t>(node.reuse_class),
                    .early = use.id != oldest() && state.stack.lru_keeps(node.used_at)};
  grow_ghost_table();
  ghosts().remember(use.hash, ghost);
  if (ghost.early) state.stack.add_early_ghost(ghost.used_at);
  unlink(use.id);
  state.evicted_since_put = 1;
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

std::uint32_t Policy::weight_of(const Use& use) {
  return static_cast<std::uint32_t>(std::clamp<std::uint64_t>(
      use.bytes / kWeightBytes, 1, std::numeric_limits<std::uint32_t>::max()));
}

GhostTable Policy::ghosts() const { return {buckets_, state_->ghost_buckets, state_->clock}; }

EntryId Policy::oldest() const {
  EntryId found = 0;
  for (const ClassList& list : state_->lists) {
    if (list.oldest == 0) continue;
    if (found == 0 || nodes_[list.oldest].used_at < nodes_[found].used_at) found = list.oldest;
  }
  return found;
}

bool Policy::admit(const Use& use) {
  PolicyState& state = *state_;
  PolicyNode& node = nodes_[use.id];
  node = {.weight = weight_of(use)};
  count_use();
  const std::optional<Ghost> ghost = ghosts().take(use.hash);
  if (!ghost) return false;

  node.reuse_class = promoted(ghost->reuse_class);
  state.tuner.count_reuse(ghost->reuse_class, state.stack.level(ghost->used_at));
  state.stack.erase(ghost->used_at, ghost->reuse_class, node.weight);
  if (!ghost->early || !state.stack.lru_keeps(ghost->used_at)) return false;
  state.stack.drop_early_ghost(ghost->used_at);
  state.credit -= kCreditPerHit;
  return true;
}

// A guess at a parent counts as wrong when its child is read, and as right if the parent is next.
void Policy::extend_run(EntryId id) {
  ReadRun& run = state_->run;
  std::int32_t& votes = state_->extension_votes;
  PolicyNode& node = nodes_[id];
  if (id == run.guessed_parent) votes = std::min(votes + 2 * kVotesPerGuess, kMaxVotes);
  if (node.parent_is_guess) votes = std::max(votes - kVotesPerGuess, -kMaxVotes);

  if (run.tail == 0 || nodes_[run.head].parent != id) {
    run = {.first_stamp = node.used_at, .tail = id};
  }
  run.head = id;
  run.guessed_parent = node.parent_is_guess ? node.parent : 0;
  node.parent_is_guess = false;
}

// An engine reads a prefix and then puts its extension, which would leave the head older than the
// tail. The reads have paid for this walk. It spends a vote, because a put that it wrongly pushes
// out is never read, and so cannot vote against it.
void Policy::refresh_run() {
  const ReadRun run = std::exchange(state_->run, {});
  if (run.tail == 0 || state_->extension_votes <= 0) return;
  --state_->extension_votes;
  for (EntryId id = run.tail; id != 0; id = id != run.head ? nodes_[id].parent : 0) postpone(id);
}

void Policy::count_use() {
  PolicyState& state = *state_;
  state.credit = std::min(state.credit + 1, state.max_credit());
  if (state.has_been_full()) state.tuner.advance(state.stack, state.live_keys, state.capacity);
}

// Growing forgets the ghosts, so it waits until it is worth that, and writes off the early ones.
void Policy::grow_ghost_table() {
  PolicyState& state = *state_;
  const std::uint64_t wanted = GhostTable::buckets_for(std::min(state.live_keys, max_objects_));
  if (wanted <= state.ghost_buckets + state.ghost_buckets / 2) return;
  state.ghost_buckets = wanted;
  state.credit -= state.credit_at_risk();
}

void Policy::link(EntryId id) {
  PolicyState& state = *state_;
  PolicyNode& node = nodes_[id];
  ClassList& list = state.lists[node.reuse_class];
  node.older = list.newest;
  node.newer = 0;
  node.used_at = ++state.clock;
  (list.newest != 0 ? nodes_[list.newest].newer : list.oldest) = id;
  list.newest = id;
  ++state.live_keys;
  state.live_weight += node.weight;
  state.capacity = std::max(state.capacity, state.live_weight);
  state.stack.push(node.used_at, node.reuse_class, node.weight, state.capacity);
}

void Policy::unlink(EntryId id) {
  PolicyState& state = *state_;
  const PolicyNode& node = nodes_[id];
  ClassList& list = state.lists[node.reuse_class];
  (node.older != 0 ? nodes_[node.older].newer : list.oldest) = node.newer;
  (node.newer != 0 ? nodes_[node.newer].older : list.newest) = node.older;
  --state.live_keys;
  state.live_weight -= node.weight;
  if (node.used_at >= state.run.first_stamp) state.run = {};  // The run may have been cut.
}

void Policy::withdraw(EntryId id) {
  const PolicyNode& node = nodes_[id];
  state_->stack.erase(node.used_at, node.reuse_class, node.weight);
  unlink(id);
}

}  // namespace npukit::store
