#include "store/pool/writer.h"

#include <exception>
#include <map>
#include <utility>

#include "base/errors.h"
#include "base/ordering.h"
#include "store/pool/clock.h"
#include "store/pool/crash_point.h"
#include "store/pool/writer_lock.h"

namespace npukit::store {
namespace {

constexpr std::chrono::milliseconds kSweepInterval{1};
// A value in more extents than this is a sign that free space has crumbled.
constexpr std::uint64_t kManyExtents = 16;

}  // namespace

Writer::Writer(Attachment& attachment)
    : attachment_(&attachment, Unlock{std::uncaught_exceptions()}) {}

void Writer::Unlock::operator()(Attachment* attachment) const {
  Index& index = attachment->index();
  if (std::uncaught_exceptions() > exceptions) {
    index.header.needs_recovery.store(1, kRelaxed);
  } else {
    index.header.ledger.policy_bytes.set(index.policy.touched_bytes());
  }
  crash_point("lock: about to release");
  unlock_writers(index.header);
}

Result<Writer> Writer::lock(Attachment& attachment, std::chrono::milliseconds timeout) {
  NPUKIT_TRY(lock_writers(attachment, timeout));
  Writer writer(attachment);
  crash_point("lock: taken");
  if (writer.index().header.needs_recovery.load(kRelaxed) != 0) writer.recover();
  if (writer.index().header.has_offered_arenas.load(kRelaxed) != 0) writer.accept_offered_arenas();
  return writer;
}

Use Writer::use_of(EntryId id) const {
  const Entry& entry = index().entries[id];
  return {id, entry.hash, space_for(entry.size.load(kRelaxed))};
}

EntryId Writer::reserve(const Key& key, std::uint64_t size, int numa_node) {
  const std::uint64_t space = space_for(size);
  const EntryId id = index().entries.allocate(key.text);
  crash_point("reserve: entry taken");
  const auto chain = index().extents.allocate(space, numa_node);

  Entry& entry = index().entries[id];
  entry.size.store(size, kRelaxed);
  entry.hash = key.hash;
  entry.first_extent = chain.first;
  entry.address = chain.extents == 1 ? index().extents[chain.first].address : Entry::kScattered;
  entry.device_writing.store(false, kRelaxed);
  entry.unseen_read.store(false, kRelaxed);
  entry.links.owner = attachment_->client();
  // Serials advance by size, so that a serial plus an offset names one byte of one object for good.
  const EntryStamp stamp{ledger().next_serial.get()};
  ledger().next_serial += std::max(space, kPoolGranuleBytes);
  crash_point("reserve: entry filled");
  entry.stamp.store(stamp.in(EntryState::Writing), std::memory_order_release);
  crash_point("reserve: writing");

  link(ledger().writing_head, id);
  ledger().writing_space += space;
  ledger().largest_space.set(std::max(ledger().largest_space.get(), space));
  adjust_slack(space, chain.extents);
  return id;
}

// In a pool that is always full, neighbouring extents are never free together, so with mixed sizes
// they would be cut ever smaller. A little free space lets them merge. It grows only while values
// come out scattered, and equal values never need any.
void Writer::adjust_slack(std::uint64_t space, std::uint64_t extents) {
  Gauge& slack = ledger().slack;
  if (extents > kManyExtents) {
    slack.set(std::min(slack.get() + space / 8, index().capacity() / 20));
  } else {
    slack -= std::min(slack.get(), space / 32);
  }
}

void Writer::publish(EntryId id) {
  const std::uint64_t size = index().entries[id].size.load(kRelaxed);
  index().keys.grow_for(ledger().objects.get() + 1);
  index().keys.insert(id);
  crash_point("publish: key inserted");
  unlink(ledger().writing_head, id);
  index().entries.set_state(id, EntryState::Live);
  crash_point("publish: live");
  index().board.note_change(id);
  ledger().writing_space -= space_for(size);
  ledger().live_space += space_for(size);
  ledger().value_bytes += size;
  ledger().objects += 1;
  ledger().puts += 1;
}

void Writer::discard(EntryId id) {
  Entry& entry = index().entries[id];
  if (!entry.device_writing.load(kRelaxed)) {
    free_unpublished(id);
    return;
  }
  entry.links.quarantined_at_ns = now_ns();
  index().entries.set_state(id, EntryState::Quarantined);
}

void Writer::retire(EntryId id, Reason reason) {
  const Use use = use_of(id);
  index().entries.set_state(id, EntryState::Retired);
  crash_point("retire: hidden");
  index().board.note_change(id);
  index().keys.erase(id);
  crash_point("retire: key erased");
  if (reason == Reason::Evicted) {
    index().policy.evicted(use);
    ledger().evictions += 1;
  } else {
    index().policy.removed(use);
  }
  link(ledger().retired_head, id);
  ledger().live_space -= use.bytes;
  ledger().value_bytes -= index().entries[id].size.load(kRelaxed);
  ledger().objects -= 1;
}

void Writer::free_retired() {
  if (ledger().retired_head == 0) return;
  const PinnedSet pinned = index().pins.scan();
  crash_point("retire: pins scanned");
  for (EntryId next = ledger().retired_head; next != 0;) {
    const EntryId id = std::exchange(next, index().entries[next].links.next);
    if (pinned.contains(id)) continue;
    unlink(ledger().retired_head, id);
    free(id);
  }
}

void Writer::sweep() {
  std::map<ClientId, bool> probed;
  const auto is_alive = [&](ClientId client) {
    const auto [verdict, is_new] = probed.try_emplace(client);
    if (is_new) verdict->second = attachment_->is_alive(client);
    return verdict->second;
  };
  index().pins.release_dead(is_alive);
  crash_point("sweep: pins released");

  for (EntryId next = ledger().writing_head; next != 0;) {
    const EntryLinks links = index().entries[next].links;
    const EntryId id = std::exchange(next, links.next);
    const EntryState state = index().entries.state(id);
    if (state == EntryState::Quarantined) {
      if (has_passed(kQuarantine, links.quarantined_at_ns)) free_unpublished(id);
    } else if (state == EntryState::Abandoned || !is_alive(links.owner)) {
      discard(id);
    }
  }
  free_retired();
  ledger().last_sweep_ns.set(now_ns());
}

void Writer::sweep_if_due() {
  if (has_passed(kSweepInterval, ledger().last_sweep_ns.get())) {
    sweep();
  } else {
    free_retired();
  }
}

void Writer::report_reads_to_policy() {
  index().reads.drain([this](EntryId id) {
    index().entries[id].unseen_read.store(false, kRelaxed);
    index().policy.read(use_of(id));
  });
}

void Writer::accept_offered_arenas() {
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

void Writer::link(EntryId& head, EntryId id) {
  EntryLinks& links = index().entries[id].links;
  links.previous = 0;
  links.next = std::exchange(head, id);
  if (links.next != 0) index().entries[links.next].links.previous = id;
}

void Writer::unlink(EntryId& head, EntryId id) {
  const EntryLinks links = index().entries[id].links;
  (links.previous != 0 ? index().entries[links.previous].links.next : head) = links.next;
  if (links.next != 0) index().entries[links.next].links.previous = links.previous;
}

void Writer::free(EntryId id) {
  index().entries.release(id);
  index().extents.release(index().entries[id].first_extent);
}

void Writer::free_unpublished(EntryId id) {
  ledger().writing_space -= use_of(id).bytes;
  unlink(ledger().writing_head, id);
  free(id);
}

}  // namespace npukit::store
