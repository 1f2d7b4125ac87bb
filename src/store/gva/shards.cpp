#include "store/gva/shards.h"

#include "store/cluster/orders.h"
#include "store/cluster/placing.h"
#include "store/getting.h"
#include "store/leases.h"
#include "store/plan.h"
#include "store/tier/digest.h"
#include "store/tier/places.h"

namespace npukit::store {
namespace {

// The engine pads each shard to a multiple of this.
constexpr std::uint64_t kShardStep = 2 * kMiB;

struct Shard {
  Range bytes;  // From its start to the last byte written.
  std::uint64_t stride;
};

// MODEL@HASH@RANK, with more fields for some models. Other programs may just leave a gap.
bool has_engines_form(std::string_view key) { return std::ranges::count(key, '@') >= 2; }

// Nothing unless the draft's writes fill just one of several equal shards.
std::optional<Shard> shard_in(DraftState& draft) {
  if (!has_engines_form(draft.key)) return std::nullopt;
  if (draft.size <= kShardStep || draft.size % kShardStep != 0) return std::nullopt;
  const Range written = draft.written_span();
  if (written.size == 0) return std::nullopt;
  const std::uint64_t start = written.offset / kShardStep * kShardStep;
  const std::uint64_t size = written.offset + written.size - start;
  const std::uint64_t stride = round_up(size, kShardStep);
  if (stride == draft.size || draft.size % stride != 0 || start % stride != 0) return std::nullopt;
  return Shard{{start, size}, stride};
}

// One writer's dealings with the shards of one key.
class Joining {
 public:
  Joining(Session& session, DraftState& draft, Shard own)
      : session_(session), draft_(draft), own_(own) {
    // The key itself may leave no room for a suffix.
    const Digest digest = Digest::of(draft.key);
    for (std::uint64_t start = 0; start < draft.size; start += own.stride) {
      names_.push_back(fmt::format("npukit-shard:{:016x}{:016x}:{}+{}/{}", digest.high, digest.low,
                                   start, own.stride, draft.size));
    }
  }

  // True if the draft is now whole.
  Result<bool> join() {
    const std::string_view key = draft_.key;
    if (find_stored(session_, {&key, 1}).front()) return false;
    if (!others_wait()) {
      // Of two that finish together, at least one then sees the other.
      NPUKIT_TRY(leave_own());
      if (!others_wait()) return false;
    }
    return take_others();
  }

  // What cannot be removed is evicted in time.
  void remove_shards() {
    const std::vector<std::string_view> names(names_.begin(), names_.end());
    std::vector<Status> ignored(names.size());
    remove_everywhere(session_, names, ignored);
  }

 private:
  [[nodiscard]] std::size_t own_index() const { return own_.bytes.offset / own_.stride; }

  [[nodiscard]] std::vector<std::string_view> other_names() const {
    std::vector<std::string_view> names(names_.begin(), names_.end());
    names.erase(names.begin() + static_cast<std::ptrdiff_t>(own_index()));
    return names;
  }

  bool others_wait() {
    return std::ranges::all_of(find_stored(session_, other_names()), std::identity{});
  }

  Status leave_own() {
    NPUKIT_ASSIGN(const std::vector<ConstPiece> pieces, draft_.bytes_of(own_.bytes));
    const PutItem item{names_[own_index()], pieces};
    Status status;
    put_values(session_, {&item, 1}, {.wait_until_listed = true}, {&status, 1});
    return status;
  }

  Result<bool> take_others() {
    const auto shards = lease_values(session_, other_names());
    // They were evicted, or another writer has joined them.
    if (!std::ranges::all_of(shards, &Result<LeaseState>::has_value)) return false;
    for (std::size_t at = 0; at < shards.size(); ++at) {
      const std::size_t index = at < own_index() ? at : at + 1;
      NPUKIT_TRY(take(*shards[at], index * own_.stride));
    }
    return true;
  }

  Status take(const LeaseState& shard, std::uint64_t offset) {
    NPUKIT_ASSIGN(const Held value, whole_value(session_, shard));
    const RangeWrite write{&draft_, offset, value.pieces, Memory::Host};
    return std::move(write_ranges(session_, {&write, 1}).front());
  }

  Session& session_;
  DraftState& draft_;
  Shard own_;
  std::vector<std::string> names_;
};

}  // namespace

std::vector<Status> commit_joining_shards(Session& session, std::span<DraftState* const> drafts) {
  std::vector<Status> results(drafts.size());
  std::vector<Joining> joined;
  const auto whole = places_where(drafts.size(), [&](std::uint32_t i) {
    const std::optional<Shard> shard = shard_in(*drafts[i]);
    if (!shard) return true;
    Joining joining(session, *drafts[i], *shard);
    const Result<bool> is_whole = joining.join();
    if (!is_whole) {
      // It may hold some of the others now, and must not be stored.
      drafts[i]->note_refused_write();
      results[i] = Failure(is_whole.error());
    }
    if (!is_whole.value_or(false)) return false;
    joined.push_back(std::move(joining));
    return true;
  });
  scatter(commit_drafts(session, pick(drafts, whole), Gaps::Zero), whole, results);
  for (Joining& joining : joined) joining.remove_shards();
  return results;
}

}  // namespace npukit::store
