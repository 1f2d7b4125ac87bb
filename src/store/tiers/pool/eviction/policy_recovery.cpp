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
  PolicyState& state = *state_;
  const Stamp start = state.clock % kClockLimit;
  std::vector<std::pair<Stamp, EntryId>> by_age;
  by_age.reserve(live.size());
  std::uint64_t live_weight = 0;
  for (const Use& use : live) {
    PolicyNode& node = nodes_[use.id];
    node.weight = weight_of(use);
    node.depth = 0;
    live_weight += node.weight;
    // An entry with no stamp yet was being put, so it is the newest.
    by_age.emplace_back(node.used_at != 0 ? Stamp{node.used_at} : start + 1, use.id);
  }
  radix_sort(by_age);
  constexpr std::size_t kLookAhead = 16;

  // The new stamps follow the old ones and are written newest first. If this writer dies too, the
  // next one finds the same order.
  state.clock = start + by_age.size();
  for (std::size_t i = by_age.size(); i-- > 0;) {
    prefetch_line(&nodes_[by_age[i - std::min(i, kLookAhead)].second]);
    nodes_[by_age[i].second].used_at = start + 1 + i;
  }

  // Ghosts need no repair, but the new stack lacks them, so the early ones are written off.
  if (state.ghost_buckets < buckets_for(0) || state.ghost_buckets > buckets_for(2 * live.size())) {
    state.ghost_buckets = 0;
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
    const EntryId id = by_age[i].second;
    prefetch_line(&nodes_[by_age[std::min(i + kLookAhead, by_age.size() - 1)].second]);
    if (state.timeline.newest_length() * kBandsPerCapacity >= live_weight) open_band();
    link(id);
    state.timeline.pass(nodes_[id].weight);
  }
  earn_credit(0);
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
  expect(state.ghost_buckets <= max_buckets_, "the ghost table is larger than its region");
  expect(state.stack.valid(state.clock), "the recency stack is damaged");
  expect(state.model.valid(), "the model's counts are damaged");
}

}  // namespace npukit::store
