#include "store/tiers/pool/removing.h"

#include <thread>
#include <unordered_set>

#include "store/core/namespace_settings.h"
#include "store/tiers/pool/evictor.h"
#include "store/tiers/pool/reading.h"

namespace npukit::store {
namespace {

// This is between two holds of the lock, so that a waiting writer has time to wake and take it.
constexpr std::chrono::microseconds kPauseBetweenSteps{50};
// Reclaiming can wait for a later turn.
constexpr std::chrono::milliseconds kReclaimTimeout{100};

Status remove_key(IndexWriter& writer, const Removal& removal, RemovalScope scope) {
  const Index& index = writer.index();
  const Found found = index.keys.find(removal.target);
  if (!found) {
    const auto past = index.history.find(removal.target.low);
    if (past && scope != RemovalScope::Memory && past->put_at <= removal.time) {
      index.history.remember(removal.target.low, {KeyState::Removed, past->put_at});
    }
    return no_such_key();
  }
  if (writer.retire_if_dead(found.id) ||
      index.meta(found.id).put_at.load(kRelaxed) > removal.time) {
    return no_such_key();
  }
  writer.retire(found.id, scope == RemovalScope::Memory ? IndexWriter::Reason::MovedToDisk
                                                        : IndexWriter::Reason::Removed);
  return {};
}

void clear(IndexWriter& writer, const Removal& removal) {
  const bool is_all = removal.of == Removal::Of::Everything;
  for (NamespaceRecord& record : writer.index().namespaces.in_use()) {
    if (is_all || record.id.load() == removal.target.low) writer.clear(record, removal.time);
  }
  if (is_all) writer.counters().slack.set(0);
}

Status check_retention(const Pool& pool, const NamespaceRecord& space, Space more) {
  NamespaceTable& table = pool.index.namespaces;
  const auto refuse = [&](std::uint64_t retained, std::uint64_t whole, std::string_view what) {
    return fail(
        ErrorCode::NoSpace,
        "cannot retain {} more: {} are retained, and at most half of {} can be, which is {}",
        format_size(more.bytes), format_size(retained), what, format_size(whole / 2));
  };
  const std::uint64_t quota = space.quota_bytes.get();
  if (quota != 0 && space.retained_space.get() + more.bytes > quota / 2) {
    return refuse(space.retained_space.get(), quota, "the namespace's quota");
  }
  const std::uint64_t retained = table.sum(&NamespaceRecord::retained_space);
  if (retained + more.bytes > pool.index.capacity() / 2) {
    return refuse(retained, pool.index.capacity(), "the pool");
  }
  const std::uint64_t most = pool.index.key_limit() / 2;
  if (table.sum(&NamespaceRecord::retained_objects) + more.objects > most) {
    return fail(ErrorCode::NoSpace, "cannot retain {} more values: the pool can retain at most {}",
                more.objects, most);
  }
  return {};
}

}  // namespace

Statuses apply_removals(Pool& pool, Removals removals, RemovalScope scope) {
  Statuses results(removals.size());
  for (std::size_t i = 0; i < removals.size();) {
    auto writer = IndexWriter::lock(*pool.attachment, pool.timeout);
    if (!writer) {
      std::ranges::fill(std::span(results).subspan(i), Status(Failure(writer.error())));
      break;
    }
    for (const std::size_t end = std::min(removals.size(), i + kStepKeys); i < end; ++i) {
      if (removals[i].of == Removal::Of::Key) {
        results[i] = remove_key(*writer, removals[i], scope);
      } else {
        clear(*writer, removals[i]);
      }
    }
    writer->sweep_if_due();
  }
  return results;
}

// With the time taken under the lock, no value is later, so the counts drop to 0 at once.
Result<Removal> clear_values(Pool& pool, Removal::Of what, NamespaceId space) {
  NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  const Removal removal{what, {space}, pool.clock.tick()};
  clear(writer, removal);
  return removal;
}

bool reclaim_dead_values(Pool& pool, std::uint64_t most) {
  for (std::uint64_t done = 0; done < most; done += kStepKeys) {
    const WallTime due = pool.index.namespaces.reclaim_at.load(kRelaxed);
    if (due == 0 || due > pool.clock.now()) return true;
    if (done > 0) std::this_thread::sleep_for(kPauseBetweenSteps);
    auto writer = IndexWriter::lock(*pool.attachment, std::min(kReclaimTimeout, pool.timeout));
    if (!writer) return false;
    const std::uint64_t count = writer->reclaim(0, kStepKeys);
    writer->free_retired();
    if (count < kStepKeys) return true;
  }
  return false;
}

Statuses retain_values(Pool& pool, const Namespace& space, Keys keys,
                       std::chrono::milliseconds duration) {
  if (duration.count() < 0 || duration > kMaxTtl) {
    return {keys.size(), fail(ErrorCode::InvalidArgument, "values are retained for 0 to {} years",
                              kMaxTtl.count())};
  }
  auto writer = IndexWriter::lock(*pool.attachment, pool.timeout);
  if (!writer) return {keys.size(), Failure(writer.error())};
  writer->report_reads_to_policy();
  writer->end_retentions();
  writer->reclaim(0, keys.size());
  const std::vector<Found> found = find_all(pool, space, keys);
  std::unordered_set<EntryId> added;
  Space more;
  for (const Found value : found) {
    if (value && pool.index.meta(value.id).retained_until_ms == 0 &&
        added.insert(value.id).second) {
      more = more + Space{writer->use_of(value.id).bytes, 1};
    }
  }
  const bool adds = duration.count() != 0 && more.objects != 0;
  const Status allowed = adds ? check_retention(pool, *space.record, more) : Status{};

  // One caller's shorter time must not cut another's longer one. Only 0 does.
  const WallTime until = duration.count() == 0 ? 0 : pool.clock.now() + to_ns(duration);
  Statuses results(keys.size(), no_such_key());
  for (std::size_t i = keys.size(); i-- > 0;) {
    if (!found[i]) continue;
    results[i] = allowed;
    const std::chrono::milliseconds before(pool.index.meta(found[i].id).retained_until_ms);
    if (allowed && (until == 0 || until > to_ns(before))) writer->retain(found[i].id, until);
  }
  return results;
}

}  // namespace npukit::store
