#include <fmt/core.h>

#include <algorithm>

#include "base/errors.h"
#include "base/prefetch.h"
#include "base/radix_sort.h"
#include "store/tiers/pool/eviction/policy.h"
#include "store/tiers/pool/eviction/policy_state.h"

namespace npukit::store {
namespace {

// No real clock gets this far, and one that starts below cannot overflow a node's stamp.
constexpr Stamp kClockLimit = Stamp{1} << 55;

// Follows links only to entries that are known to be live.
class LinkChecker {
 public:
  LinkChecker(std::span<const Use> live, NodeTable nodes) : nodes_(nodes) {
    ids_.reserve(live.size());
    for (const Use& use : live) ids_.push_back(use.id);
    std::ranges::sort(ids_);
  }

  // Returns the list's length, or what is wrong with it. Stamps must ascend, so no cycle can hold
  // it.
  Result<std::uint64_t> walk(const ClassList& list, std::uint32_t class_index, Stamp now) const {
    std::uint64_t length = 0;
    EntryId previous = 0;
    Stamp previous_stamp = 0;
    for (EntryId id = list.oldest; id != 0; id = nodes_[id].newer, ++length) {
      if (!is_live(id)) return fail(ErrorCode::Corrupt, "links to entry {}, which is not live", id);
      const PolicyNode& node = nodes_[id];
      if (node.older != previous || Usage::of(node).class_index() != class_index) {
        return fail(ErrorCode::Corrupt, "holds entry {}, which belongs elsewhere", id);
      }
      if (node.used_at <= previous_stamp || node.used_at > now) {
        return fail(ErrorCode::Corrupt, "is out of order at entry {}", id);
      }
      if (previous == 0 && list.oldest_use != node.used_at) {
        return fail(ErrorCode::Corrupt, "has the wrong time for entry {}", id);
      }
      previous = id;
      previous_stamp = node.used_at;
    }
    if (previous != list.newest) return fail(ErrorCode::Corrupt, "ends before its newest entry");
    return length;
  }

 private:
  [[nodiscard]] bool is_live(EntryId id) const { return std::ranges::binary_search(ids_, id); }

  NodeTable nodes_;
  std::vector<EntryId> ids_;
};

// The lists and the bands must be sound. Tells whether each band knows where its keys begin.
bool bands_match_lists(PolicyState& state, NodeTable nodes) {
  Timeline& timeline = state.timeline;
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    EntryId id = state.lists[c].oldest;
    if ((state.listed_classes >> c & 1) != (id != 0 ? 1 : 0)) return false;
    for (std::uint32_t band = 0; band < timeline.size(); ++band) {
      const auto is_in_band = [&] { return id != 0 && timeline.holds(band, nodes[id].used_at); };
      const Timeline::Keys& keys = timeline.keys(band);
      if (keys.first[c] != (is_in_band() ? id : 0)) return false;
      if ((keys.stored_classes >> c & 1) != (is_in_band() ? 1 : 0)) return false;
      while (is_in_band()) id = nodes[id].newer;
    }
    if (id != 0) return false;
  }
  return true;
}

}  // namespace

void Policy::rebuild(std::span<const Use> live) {
  Members members;
  members.stamped.reserve(live.size());
  for (const Use& use : live) enlist(members, use);
  rebuild_from(std::move(members));
}

void Policy::enlist(Members& members, const Use& use) const {
  PolicyNode& node = nodes_[use.id];
  const std::uint32_t weight = weight_of(use);
  if (node.weight != weight) node.weight = weight;
  members.weight += weight;
  const Stamp stamp = node.used_at;
  if (stamp == 0) {
    members.unstamped.push_back(use.id);
    return;
  }
  members.stamped.push_back({static_cast<std::uint32_t>(stamp), use.id});
  members.earliest = std::min(members.earliest, stamp);
  members.latest = std::max(members.latest, stamp);
}

void Policy::rebuild_from(Members members) {
  constexpr std::size_t kLookAhead = 32;
  PolicyState& state = *state_;
  const Stamp clock = state.clock % kClockLimit;
  const std::uint64_t live_weight = members.weight;
  std::vector<Members::Member>& by_age = members.stamped;
  const auto earliest = static_cast<std::uint32_t>(members.earliest);
  radix_sort(by_age, [earliest](Members::Member member) { return member.stamp - earliest; });
  if (members.latest - members.earliest > UINT32_MAX) {
    radix_sort(by_age, [&](Members::Member member) {
      return (nodes_[member.id].used_at - members.earliest) >> 32;
    });
  }
  // The new stamps follow the old ones, and are written oldest first. So if a rebuild has died, the
  // entries that it reached come first, and get the same stamps again.
  const bool resumes = state.rebuild_stamp - 1 <= clock;
  const Stamp start = resumes ? state.rebuild_stamp - 1 : clock;
  if (resumes) {
    const auto is_old = [&](Members::Member member) { return nodes_[member.id].used_at <= start; };
    std::ranges::rotate(by_age, std::ranges::partition_point(by_age, is_old));
  }
  state.rebuild_stamp = start + 1;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  // An entry with no stamp yet was being put, so it is the newest.
  for (const EntryId id : members.unstamped) by_age.push_back({0, id});

  // Ghosts need no repair, but the new stack lacks them, so the early ones are written off.
  if (state.ghost_buckets < buckets_for(0) ||
      state.ghost_buckets > buckets_for(2 * by_age.size())) {
    ghost_buckets().store(0, std::memory_order_relaxed);
  }
  const bool credit_is_sound = state.stack.valid(start);
  const std::int64_t at_risk = credit_is_sound ? state.credit_at_risk() : 0;
  state.credit = credit_is_sound ? std::max(state.credit, at_risk) - at_risk : 0;
  if (!state.model.valid()) state.model = {};
  static_cast<PolicyOrder&>(state) = {.capacity = live_weight};
  state.stack = {};
  state.clock = start;
  state.timeline.reset(start + 1);
  for (std::size_t i = 0; i < by_age.size(); ++i) {
    const EntryId id = by_age[i].id;
    prefetch_line(&nodes_[by_age[std::min(i + kLookAhead, by_age.size() - 1)].id]);
    if (state.timeline.newest_length() * kBandsPerCapacity >= live_weight) open_band();
    nodes_[id].depth = 0;
    link(id);
    state.timeline.pass(nodes_[id].weight);
  }
  earn_credit(0);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  state.rebuild_stamp = 0;
}

void Policy::check(std::span<const Use> live, std::vector<std::string>& problems) const {
  const PolicyState& state = *state_;
  const auto expect = [&](bool holds, std::string_view problem) {
    if (!holds) problems.push_back(fmt::format("eviction: {}", problem));
  };

  const LinkChecker links(live, nodes_);
  const std::size_t earlier_problems = problems.size();
  std::uint64_t listed = 0;
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    const Result<std::uint64_t> length = links.walk(state.lists[c], c, state.clock);
    if (!length) expect(false, fmt::format("the list of class {} {}", c, length.error().message));
    listed += length.value_or(0);
  }
  expect(listed == live.size() && state.live_keys == live.size(),
         fmt::format("{} entries are live, but {} are listed and {} counted", live.size(), listed,
                     state.live_keys));
  expect(state.timeline.valid(state.clock), "the timeline is damaged");
  expect(problems.size() != earlier_problems || bands_match_lists(*state_, nodes_),
         "the timeline does not match the lists");

  std::uint64_t live_weight = 0;
  bool weights_match = true;
  for (const Use& use : live) {
    live_weight += weight_of(use);
    weights_match &= nodes_[use.id].weight == weight_of(use);
  }
  expect(weights_match && state.live_weight == live_weight, "the entries' sizes do not add up");
  expect(state.clock < 2 * kClockLimit, "the clock is out of range");
  expect(state.rebuild_stamp == 0, "a rebuild has not ended");
  expect(state.ghost_buckets <= max_buckets_, "the ghost table is larger than its region");
  expect(state.stack.valid(state.clock), "the recency stack is damaged");
  expect(state.model.valid(), "the model's counts are damaged");
}

}  // namespace npukit::store
