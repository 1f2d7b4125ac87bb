#include "store/tiers/pool/index_writer.h"

#include <exception>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/ordering.h"
#include "store/core/clock.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index/moves.h"
#include "store/tiers/pool/writer_lock.h"

namespace npukit::store {
namespace {

// A sweep visits every pin block, so with more of them it comes less often.
constexpr std::chrono::microseconds kSweepInterval{400};
constexpr std::chrono::microseconds kPausePerPinBlock{10};
// A value in more extents than this shows that free space is fragmented.
constexpr std::uint64_t kManyExtents = 16;

}  // namespace

IndexWriter::IndexWriter(Attachment& attachment)
    : attachment_(&attachment, Unlock{std::uncaught_exceptions()}) {}

void IndexWriter::Unlock::operator()(Attachment* attachment) const {
  Index& index = attachment->index();
  if (std::uncaught_exceptions() > exceptions) {
    index.header.needs_recovery.store(1, kRelaxed);
  } else {
    std::uint64_t bytes = 0;
    for (std::uint32_t number = 1; number <= index.namespaces.quota_policies; ++number) {
      bytes += index.policy_at(number).touched_bytes();
    }
    index.header.counters.quota_policy_bytes.set(bytes);
    index.header.counters.policy_bytes.set(index.policy.touched_bytes());
  }
  crash_point("lock: about to release");
  unlock_writers(index.header);
  for (const auto& [hash, put_at] : evicted) index.history.prefetch(hash);
  for (const auto& [hash, put_at] : evicted) {
    index.history.remember(hash, {KeyState::Evicted, put_at});
  }
}

Result<IndexWriter> IndexWriter::lock(Attachment& attachment, std::chrono::milliseconds timeout) {
  NPUKIT_TRY(lock_writers(attachment, timeout));
  IndexWriter writer(attachment);
  crash_point("lock: taken");
  if (writer.index().header.needs_recovery.load(kRelaxed) != 0) writer.recover();
  if (writer.index().header.has_offered_arenas.load(kRelaxed) != 0) writer.accept_offered_arenas();
  return writer;
}

EntryId IndexWriter::reserve(const Namespace& owner, const Key& key, std::uint64_t size,
                             int numa_node) {
  const std::uint64_t space = space_for(size);
  const EntryId id = index().entries.allocate(key);
  crash_point("reserve: entry taken");
  const auto chain = index().extents.allocate(space, numa_node);

  Entry& entry = index().entries[id];
  entry.size.store(size, kRelaxed);
  index().meta(id).slot = owner.record - index().namespaces.records.data();
  index().meta(id).retained_until_ms = 0;
  entry.first_extent = chain.first;
  entry.address = chain.extents == 1 ? index().extents[chain.first].address : Entry::kScattered;
  entry.device_writing.store(false, kRelaxed);
  entry.unseen_read.store(false, kRelaxed);
  entry.links.owner = attachment_->client();
  // Serials advance by size, so that a serial plus an offset names one byte of one object for good.
  const EntryStamp stamp{counters().next_serial.get()};
  counters().next_serial += std::max(space, kPoolGranuleBytes);
  crash_point("reserve: entry filled");
  entry.stamp.store(stamp.in(EntryState::Writing), std::memory_order_release);
  crash_point("reserve: writing");

  link(counters().writing_head, id);
  counters().writing_space += space;
  owner.record->writing_space += space;
  owner.record->entries += 1;
  adjust_slack(space, chain.extents);
  return id;
}

// In a pool that is always full, neighbouring extents are never free together, so with mixed sizes
// they would be cut ever smaller. A little free space lets them merge. It grows only while values
// come out scattered, and equal values never need any.
void IndexWriter::adjust_slack(std::uint64_t space, std::uint64_t extents) {
  Gauge& slack = counters().slack;
  if (extents > kManyExtents) {
    slack.set(std::min(slack.get() + space / 8, index().capacity() / 20));
  } else {
    slack -= std::min(slack.get(), space / 32);
  }
}

void IndexWriter::publish(EntryId id, WallTime put_at) {
  const std::uint64_t size = index().entries[id].size.load(kRelaxed);
  index().meta(id).put_at.store(put_at, kRelaxed);
  index().keys.grow_for(counters().objects.get() + 1);
  index().keys.insert(id);
  crash_point("publish: key inserted");
  unlink(counters().writing_head, id);
  index().join_list(id);
  crash_point("publish: listed");
  index().entries.set_state(id, EntryState::Live);
  // The policy has not heard of it yet, so a recovery is to take it for the newest.
  index().entries[id].order = {};
  crash_point("publish: live");
  index().declare_change(0);
  index().control.note_change(id);
  counters().writing_space -= space_for(size);
  counters().live_space += space_for(size);
  counters().value_bytes += size;
  counters().objects += 1;
  counters().puts += 1;
  index().namespace_of(id).writing_space -= space_for(size);
  count_in_namespace(id);
  if (is_pinned(id)) count_pinned(id, true);
}

void IndexWriter::report_stored(std::vector<Policy::Put> batch, std::uint32_t position) const {
  if (index().namespaces.retained_head != 0) {
    std::erase_if(batch, [this](const Policy::Put& put) {
      return index().meta(put.use.id).retained_until_ms != 0;
    });
  }
  if (!batch.empty()) policy_of(batch.front().use.id).stored(batch, position);
}

Policy& IndexWriter::policy_at(std::uint32_t number) const {
  Policy& policy = index().policy_at(number);
  if (std::uint32_t& last = index().namespaces.last_policy; last != number) {
    policy.advance_clock(index().policy_at(last).clock());
    last = number;
  }
  return policy;
}

void IndexWriter::discard(EntryId id) {
  Entry& entry = index().entries[id];
  if (!entry.device_writing.load(kRelaxed)) {
    free_unpublished(id);
    return;
  }
  entry.links.quarantined_at_ns = now_ns();
  index().entries.set_state(id, EntryState::Quarantined);
}

void IndexWriter::retire(EntryId id, Reason reason) {
  const Use use = use_of(id);
  const WallTime put_at = index().meta(id).put_at.load(kRelaxed);
  // The disk may have an older value under the key, and its agent will never see this one.
  if (reason != Reason::Removed && index().control.has(ControlBlock::kHadDisk) &&
      put_at > index().control.watched_until.load(kRelaxed)) {
    const Index::LiveValue value = *index().live_value(id);
    index().agent_records.add_tombstone(
        Removal::of_key(Digest::of({value.space, value.key}), put_at - 1));
  }
  index().declare_change(id);
  crash_point("retire: declared");
  index().entries.set_state(id, EntryState::Retired);
  crash_point("retire: hidden");
  index().control.note_change(id);
  index().keys.erase(id);
  crash_point("retire: key erased");
  if (index().meta(id).retained_until_ms != 0) {
    count_retained(id, false);
  } else if (reason == Reason::Evicted) {
    policy_of(id).evicted(use);
    counters().evictions += 1;
    index().namespace_of(id).evictions += 1;
  } else {
    policy_of(id).removed(use);
  }
  leave_namespace(id);
  constexpr std::array kStates = {KeyState::Evicted, KeyState::Evicted, KeyState::Expired,
                                  KeyState::Removed};
  if (reason == Reason::Evicted) {
    attachment_.get_deleter().evicted.emplace_back(use.hash, put_at);
  } else {
    index().history.remember(use.hash, {kStates[static_cast<std::size_t>(reason)], put_at});
  }
  link_retired(id);
  if (is_pinned(id)) count_pinned(id, false);
  counters().live_space -= use.bytes;
  counters().value_bytes -= index().entries[id].size.load(kRelaxed);
  counters().objects -= 1;
}

void IndexWriter::link_retired(EntryId id) {
  index().entries[id].links.waits_for_readers = 0;
  link(counters().retired_head, id);
}

void IndexWriter::free_retired() {
  if (counters().retired_head == 0) return;
  count_pins();
  crash_point("retire: pins scanned");
  for (EntryId next = counters().retired_head; next != 0;) {
    EntryLinks& links = index().entries[next].links;
    if (std::exchange(links.waits_for_readers, 1) != 0) break;
    const EntryId id = std::exchange(next, links.next);
    if (is_pinned(id)) continue;
    unlink(counters().retired_head, id);
    free(id);
  }
}

void IndexWriter::count_pins() {
  index().pins.report_changes([this](EntryId id, int change) {
    const bool was_pinned = is_pinned(id);
    index().meta(id).pins += change;
    crash_point("pins: counted");
    if (is_pinned(id) == was_pinned) return;
    const EntryState state = index().entries.state(id);
    if (state == EntryState::Live) count_pinned(id, !was_pinned);
    if (state == EntryState::Retired && was_pinned) {
      unlink(counters().retired_head, id);
      link_retired(id);
    }
  });
}

void IndexWriter::count_pinned(EntryId id, bool is_pinned) {
  counters().pinned_objects.add_or_subtract(is_pinned, 1);
  counters().pinned_space.add_or_subtract(is_pinned, use_of(id).bytes);
  index().namespace_of(id).pinned_space.add_or_subtract(is_pinned, use_of(id).bytes);
}

void IndexWriter::sweep() {
  std::map<ClientId, bool> probed;
  const auto is_alive = [&](ClientId client) {
    const auto [verdict, is_new] = probed.try_emplace(client);
    if (is_new) verdict->second = attachment_->is_alive(client);
    return verdict->second;
  };
  index().pins.release_dead(is_alive);
  crash_point("sweep: pins released");

  for (EntryId next = counters().writing_head; next != 0;) {
    const EntryLinks links = index().entries[next].links;
    const EntryId id = std::exchange(next, links.next);
    const EntryState state = index().entries.state(id);
    if (state == EntryState::Quarantined) {
      if (has_passed(kQuarantine, links.quarantined_at_ns)) free_unpublished(id);
    } else if (state == EntryState::Abandoned || !is_alive(links.owner)) {
      discard(id);
    }
  }
  count_pins();
  free_retired();
  free_moved(index(), is_alive);
  counters().last_sweep_ns.set(now_ns());
}

void IndexWriter::sweep_if_due() {
  if (has_passed(kSweepInterval + kPausePerPinBlock * index().pins.blocks(),
                 counters().last_sweep_ns.get())) {
    sweep();
  } else {
    free_retired();
  }
}

void IndexWriter::report_reads_to_policy() {
  // A get's reads come last first, and lie together unless another's steps come between.
  std::vector<EntryId> batch;
  std::uint32_t first_position = 0;
  std::uint32_t policy = 0;
  const auto report = [&] {
    std::ranges::reverse(batch);
    if (!batch.empty()) policy_at(policy).read(batch, first_position);
    batch.clear();
  };
  index().reads.drain([&](EntryId id, std::uint32_t position) {
    index().entries[id].unseen_read.store(false, kRelaxed);
    if (index().meta(id).retained_until_ms != 0) return;
    const std::uint32_t its_policy = index().namespace_of(id).policy;
    if (position + 1 != first_position || its_policy != policy) report();
    batch.push_back(id);
    first_position = position;
    policy = its_policy;
  });
  report();
}

void IndexWriter::accept_offered_arenas() {
  IndexHeader& header = index().header;
  header.has_offered_arenas.store(0);
  for (std::uint32_t arena = 0; arena < kMaxArenas; ++arena) {
    if (header.arenas[arena].state.load() != ArenaState::Offered) continue;
    header.arenas[arena].state.store(ArenaState::Ready);
    crash_point("lend: ready");
    header.ready_arenas.fetch_add(1);
    index().extents.add_arena(arena);
  }
}

void IndexWriter::link(EntryId& head, EntryId id) {
  EntryLinks& links = index().entries[id].links;
  links.previous = 0;
  links.next = std::exchange(head, id);
  if (links.next != 0) index().entries[links.next].links.previous = id;
}

void IndexWriter::unlink(EntryId& head, EntryId id) {
  const EntryLinks links = index().entries[id].links;
  (links.previous != 0 ? index().entries[links.previous].links.next : head) = links.next;
  if (links.next != 0) index().entries[links.next].links.previous = links.previous;
}

void IndexWriter::free(EntryId id) {
  index().entries.release(id);
  index().namespace_of(id).entries -= 1;
  index().extents.release(index().entries[id].first_extent);
}

void IndexWriter::free_unpublished(EntryId id) {
  counters().writing_space -= use_of(id).bytes;
  index().namespace_of(id).writing_space -= use_of(id).bytes;
  unlink(counters().writing_head, id);
  free(id);
}

}  // namespace npukit::store
