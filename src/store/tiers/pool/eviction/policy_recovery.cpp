#include <fmt/core.h>

#include <algorithm>
#include <ranges>

#include "base/errors.h"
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
  Result<std::uint64_t> walk(const ClassList& list, std::uint32_t reuse_class, Stamp now) const {
    std::uint64_t length = 0;
    EntryId previous = 0;
    Stamp previous_stamp = 0;
    for (EntryId id = list.oldest; id != 0; id = nodes_[id].newer, ++length) {
      if (!is_live(id)) return fail(ErrorCode::Corrupt, "links to entry {}, which is not live", id);
      const PolicyNode& node = nodes_[id];
      if (node.older != previous || node.reuse_class != reuse_class) {
        return fail(ErrorCode::Corrupt, "holds entry {}, which belongs elsewhere", id);
      }
      if (node.used_at <= previous_stamp || node.used_at > now) {
        return fail(ErrorCode::Corrupt, "is out of order at entry {}", id);
      }
      previous = id;
      previous_stamp = node.used_at;
    }
    if (previous != list.newest) return fail(ErrorCode::Corrupt, "ends before its newest entry");
    return length;
  }

  [[nodiscard]] bool is_unbroken(const ReadRun& run) const {
    if (run.tail == 0) return true;
    Stamp earliest = run.first_stamp;
    for (EntryId id = run.tail; is_live(id) && nodes_[id].used_at >= earliest;) {
      if (id == run.head) return true;
      earliest = Stamp{nodes_[id].used_at} + 1;
      id = nodes_[id].parent;
    }
    return false;
  }

 private:
  [[nodiscard]] bool is_live(EntryId id) const { return std::ranges::binary_search(ids_, id); }

  NodeTable nodes_;
  std::vector<EntryId> ids_;
};

}  // namespace

void Policy::rebuild(std::span<const Use> live) {
  std::vector<std::pair<Stamp, EntryId>> by_age;
  by_age.reserve(live.size());
  std::uint64_t live_weight = 0;
  for (const Use& use : live) {
    PolicyNode& node = nodes_[use.id];
    if (node.reuse_class >= kClasses) node.reuse_class = kNewClass;
    node.weight = weight_of(use);
    live_weight += node.weight;
    // An entry with no stamp yet was being put, so it wraps round to be the newest.
    by_age.emplace_back(Stamp{node.used_at} - 1, use.id);
  }
  std::ranges::sort(by_age);

  // The new stamps follow the old ones and are written newest first. If this writer dies too, the
  // next one finds the same order.
  PolicyState& state = *state_;
  const Stamp start = state.clock % kClockLimit;
  Stamp stamp = start + by_age.size();
  state.clock = stamp;
  for (const auto& [age, id] : std::views::reverse(by_age)) nodes_[id].used_at = stamp--;

  // Ghosts need no repair, but the new stack lacks them, so the early ones are written off.
  const std::uint64_t max_buckets =
      std::min(GhostTable::buckets_for(max_objects_), 2 * GhostTable::buckets_for(live.size()));
  const bool ghosts_fit =
      state.ghost_buckets >= GhostTable::buckets_for(0) && state.ghost_buckets <= max_buckets;
  const bool credit_is_sound = state.stack.valid(start);
  const std::int64_t at_risk = credit_is_sound ? state.credit_at_risk() : 0;
  const std::int64_t credit = credit_is_sound ? std::max(state.credit, at_risk) - at_risk : 0;
  state = {.clock = start,
           .last_put_at = start + by_age.size(),
           .capacity = live_weight,
           .ghost_buckets = ghosts_fit ? state.ghost_buckets : 0,
           .tuner = state.tuner.valid() ? state.tuner : Tuner{}};
  for (const auto& [age, id] : by_age) link(id);
  state.credit = std::min(credit, state.max_credit());
}

void Policy::check(std::span<const Use> live, std::vector<std::string>& problems) const {
  const PolicyState& state = *state_;
  const auto expect = [&](bool holds, std::string_view problem) {
    if (!holds) problems.push_back(fmt::format("eviction: {}", problem));
  };

  const LinkChecker links(live, nodes_);
  std::uint64_t listed = 0;
  for (std::uint32_t c = 0; c < kClasses; ++c) {
    const Result<std::uint64_t> length = links.walk(state.lists[c], c, state.clock);
    if (!length) expect(false, fmt::format("the list of class {} {}", c, length.error().message));
    listed += length.value_or(0);
  }
  expect(listed == live.size() && state.live_keys == live.size(),
         fmt::format("{} entries are live, but {} are listed and {} counted", live.size(), listed,
                     state.live_keys));
  expect(links.is_unbroken(state.run), "the latest run of reads is broken");

  std::uint64_t live_weight = 0;
  bool weights_match = true;
  for (const Use& use : live) {
    live_weight += weight_of(use);
    weights_match &= nodes_[use.id].weight == weight_of(use);
  }
  expect(weights_match && state.live_weight == live_weight, "the entries' sizes do not add up");
  expect(state.clock < 2 * kClockLimit, "the clock is out of range");
  expect(state.ghost_buckets <= GhostTable::buckets_for(max_objects_),
         "the ghost table is larger than its region");
  expect(state.stack.valid(state.clock), "the recency stack is damaged");
  expect(state.tuner.valid(), "the tuner's counts are damaged");
}

}  // namespace npukit::store
