// These parts of IndexWriter decide how long a namespace's values live: its list and counts, its
// clears, expiry and quota, and what is retained.
#include <bitset>

#include "store/tiers/pool/index/census.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

constexpr WallTime kNsPerMs = 1'000'000;

// 0 stands for never.
WallTime sooner(WallTime time, WallTime other) { return time == 0 ? other : std::min(time, other); }

void reclaim_by(NamespaceTable& table, WallTime time) {
  table.reclaim_at.store(sooner(table.reclaim_at.load(kRelaxed), time), kRelaxed);
}

}  // namespace

void IndexWriter::count_in_namespace(EntryId id) {
  NamespaceRecord& space = index().namespace_of(id);
  const WallTime put_at = index().meta(id).put_at.load(kRelaxed);
  if (put_at <= space.emptied_at) return;
  const std::uint64_t size = index().entries[id].size.load(kRelaxed);
  space.latest_put = std::max(space.latest_put, put_at);
  space.objects += 1;
  space.value_bytes += size;
  space.live_space += space_for(size);
  if (const auto ttl = static_cast<WallTime>(space.ttl_ns.get()); ttl != 0) {
    reclaim_by(index().namespaces, put_at + ttl);
  }
}

void IndexWriter::leave_namespace(EntryId id) {
  const EntryMeta& meta = index().meta(id);
  NamespaceRecord& space = index().namespace_of(id);
  index().leave_list(id);
  // The next in line may have come back from disk, and be due sooner.
  if (meta.older == 0 && meta.newer != 0 && space.ttl_ns.get() != 0) {
    reclaim_by(index().namespaces, index().meta(meta.newer).put_at.load(kRelaxed) +
                                       static_cast<WallTime>(space.ttl_ns.get()));
  }

  if (meta.put_at.load(kRelaxed) <= space.emptied_at) return;
  const std::uint64_t size = index().entries[id].size.load(kRelaxed);
  space.objects -= 1;
  space.value_bytes -= size;
  space.live_space -= space_for(size);
}

void IndexWriter::clear(NamespaceRecord& space, WallTime time) {
  if (time <= space.cleared_at.load(kRelaxed)) return;
  // This comes first, so that a writer who dies here has hidden either every value or none.
  if (space.ttl_ns.get() == 0) space.check_below.store(counters().next_serial.get(), kRelease);
  crash_point("clear: checks on");
  space.cleared_at.store(time);
  crash_point("clear: hidden");
  reclaim_by(index().namespaces, 1);
  if (time < space.latest_put) return;
  space.emptied_at = time;
  space.disk_objects = space.disk_bytes = 0;
  for (Gauge* const count : {&space.objects, &space.value_bytes, &space.live_space,
                             &space.retained_space, &space.retained_objects}) {
    count->set(0);
  }
}

void IndexWriter::set_ttl(NamespaceRecord& space, std::uint64_t ttl_ns) {
  // What has expired must stay so under a longer life, on the disk too.
  if (space.ttl_ns.get() != 0) {
    const WallTime expired = space.dead_until(index().namespaces.clock);
    clear(space, expired);
    index().agent_records.add_tombstone(Removal::of_namespace(space.id.load(), expired));
    ++index().agent_records.removals_noted;
  }
  space.check_below.store(UINT64_MAX);
  space.ttl_ns.set(ttl_ns);
  if (ttl_ns == 0) space.check_below.store(counters().next_serial.get());
  reclaim_by(index().namespaces, 1);
}

Status IndexWriter::set_quota(NamespaceRecord& space, std::uint64_t bytes) {
  NamespaceTable& table = index().namespaces;
  std::uint32_t policy = bytes == 0 ? 0 : space.policy;
  if (bytes != 0 && policy == 0) {
    std::bitset<kMaxQuotas + 2> taken;
    for (const NamespaceRecord& other : table.in_use()) taken.set(other.policy);
    for (policy = 1; taken[policy];) ++policy;
    if (policy > kMaxQuotas) {
      return fail(ErrorCode::NoSpace, "pool '{}' has {} quotas, which is the most it can have",
                  attachment_->name(), kMaxQuotas);
    }
    table.quota_policies = std::max(table.quota_policies, policy);
    policy_at(policy).rebuild({});
  }
  if (std::atomic_ref(space.policy).exchange(policy) != policy && space.oldest != 0) {
    const auto members = sort_by_policy(index(), take_census(index()).live);
    for (std::uint32_t number = 0; number < members.size(); ++number) {
      policy_at(number).rebuild(members[number]);
    }
  }
  crash_point("quota: order changed");
  space.quota_bytes.set(bytes);

  // Puts must find space under a lower quota too.
  for (EntryId next = table.retained_head;
       next != 0 && bytes != 0 && space.retained_space.get() > bytes / 2;) {
    const EntryId id = std::exchange(next, index().entries[next].links.next);
    if (&index().namespace_of(id) == &space) retain(id, 0);
  }
  return {};
}

bool IndexWriter::retire_if_dead(EntryId id, WallTime dead_until) {
  const NamespaceRecord& space = index().namespace_of(id);
  if (index().entries[id].stamp.load(kRelaxed).serial() >= space.check_below.load(kRelaxed)) {
    return false;
  }
  const WallTime put_at = index().meta(id).put_at.load(kRelaxed);
  if (put_at > dead_until) return false;
  retire(id, put_at <= space.cleared_at.load(kRelaxed) ? Reason::Removed : Reason::Expired);
  return true;
}

std::uint64_t IndexWriter::reclaim(std::uint64_t bytes, std::uint64_t objects) {
  NamespaceTable& table = index().namespaces;
  const WallTime due = table.reclaim_at.load(kRelaxed);
  if (due == 0 || due > table.clock.now()) return 0;
  std::uint64_t freed = 0;
  std::uint64_t count = 0;
  WallTime next = 0;
  for (const NamespaceRecord& space : table.in_use()) {
    while (space.oldest != 0) {
      if (freed >= bytes && count >= objects) return count;
      const std::uint64_t taken = use_of(space.oldest).bytes;
      if (!retire_if_dead(space.oldest)) break;
      freed += taken;
      ++count;
    }
    if (space.oldest == 0 || space.ttl_ns.get() == 0) continue;
    next = sooner(next, index().meta(space.oldest).put_at.load(kRelaxed) +
                            static_cast<WallTime>(space.ttl_ns.get()));
  }
  table.reclaim_at.store(next, kRelaxed);
  return count;
}

void IndexWriter::retain(EntryId id, WallTime until) {
  EntryMeta& meta = index().meta(id);
  const bool was_retained = meta.retained_until_ms != 0;
  const bool is_retained = until > index().namespaces.clock.now();
  if (is_retained && !was_retained) policy_of(id).removed(use_of(id));
  crash_point("retain: out of the order");
  meta.retained_until_ms = is_retained ? (until + kNsPerMs - 1) / kNsPerMs : 0;
  if (is_retained != was_retained) count_retained(id, is_retained);
  if (was_retained && !is_retained) report_stored({{use_of(id), false}});
  WallTime& first_end = index().namespaces.retention_ends_at;
  if (is_retained) first_end = sooner(first_end, until);
}

void IndexWriter::count_retained(EntryId id, bool is_retained) {
  NamespaceTable& table = index().namespaces;
  NamespaceRecord& space = index().namespace_of(id);
  is_retained ? link(table.retained_head, id) : unlink(table.retained_head, id);
  table.retained_objects.add_or_subtract(is_retained, 1);
  table.retained_space.add_or_subtract(is_retained, use_of(id).bytes);
  if (index().meta(id).put_at.load(kRelaxed) <= space.emptied_at) return;
  space.retained_objects.add_or_subtract(is_retained, 1);
  space.retained_space.add_or_subtract(is_retained, use_of(id).bytes);
}

void IndexWriter::end_retentions() {
  NamespaceTable& table = index().namespaces;
  if (table.retention_ends_at == 0 || table.retention_ends_at > table.clock.now()) return;
  // Each round visits all that is retained, so a long list is gone through less often.
  constexpr WallTime kPausePerObjectNs = 10'000;
  table.retention_ends_at = 0;
  for (EntryId next = table.retained_head; next != 0;) {
    const EntryId id = std::exchange(next, index().entries[next].links.next);
    retain(id, static_cast<WallTime>(index().meta(id).retained_until_ms) * kNsPerMs);
  }
  if (table.retained_head == 0) return;
  table.retention_ends_at = std::max(
      table.retention_ends_at,
      table.clock.now() + kPausePerObjectNs * static_cast<WallTime>(table.retained_objects.get()));
}

}  // namespace npukit::store
