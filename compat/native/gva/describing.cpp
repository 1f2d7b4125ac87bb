#include "native/gva/gva_space.h"

namespace npukit::memcache {
namespace {

constexpr std::chrono::seconds kReportedFor{1};
constexpr std::size_t kReportedSlots = 1 << 14;

bool is_on_disk(const Replica& replica) { return replica.tier == TierKind::Disk; }

// Restores the values that are only on disks, and says whether there were any. Each goes into the
// memory of a host whose disk has it, and this host comes first.
bool restore_from_disks(Cache& cache, Keys keys, std::span<const KeyFacts> facts) {
  std::vector<std::string_view> here;
  std::vector<std::string_view> elsewhere;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (facts[i].gva != 0 || facts[i].replicas.empty()) continue;
    (facts[i].replicas.front().rank == cache.pool.rank() ? here : elsewhere).push_back(keys[i]);
  }
  if (here.empty() && elsewhere.empty()) return false;
  // The values that are in memory already must not be evicted for those behind them in a prefix.
  const auto pins = pin_values(cache.pool, cache.space, keys, Purpose::Internal);
  if (!here.empty()) cache.pool.agent.act(Action::Prefetch, store::FullKeys(cache.space.id, here));
  cache.move(elsewhere, TierKind::Memory);
  return true;
}

}  // namespace

std::vector<KeyFacts> GvaSpace::describe(Keys keys, OnDisk on_disk) {
  const auto timer = pool_.metrics.time(Timed::LookUp);
  store::Findings found;
  const auto look_up = [&] {
    found = store::find_copies(*cache_, keys, store::AskAbout::PoolMisses, Copies::Reachable,
                               TimeoutKind::LookUp);
    return facts_of(keys, found);
  };
  std::vector<KeyFacts> facts = look_up();
  if (on_disk == OnDisk::Restore) {
    if (restore_from_disks(*cache_, keys, facts)) facts = look_up();
    for (KeyFacts& fact : facts) {
      std::erase_if(fact.replicas, is_on_disk);
      if (fact.gva == 0) fact = {};
    }
  }
  if (cache_->has_other_tiers()) remember_reported(keys, facts);
  const auto misses = indices_where(
      keys.size(), [&](std::uint32_t i) { return facts[i].gva == 0 && facts[i].replicas.empty(); });
  store::count_look_ups(*cache_, keys, misses, found.where);
  return facts;
}

std::vector<KeyFacts> GvaSpace::facts_of(Keys keys, const store::Findings& found) {
  const auto in_pool = [&](const std::optional<ObjectInfo>& info) {
    return info ? KeyFacts{info->size, gva_of(info->serial), {}} : KeyFacts();
  };
  std::vector<KeyFacts> facts(keys.size());
  std::ranges::transform(found.in_pool, facts.begin(), in_pool);
  if (!cache_->has_other_tiers()) return facts;
  const std::scoped_lock lock(mutex_);
  known_.trim();
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    KeyFacts& fact = facts[i];
    const std::span<const Location> copies = found.where.of(i);
    if (copies.empty()) continue;
    const auto readable = std::ranges::find(copies, TierKind::Memory,
                                            [](const Location& copy) { return copy.info.tier; });
    fact.size = (readable != copies.end() ? *readable : copies.front()).info.size;
    std::vector<WriteId> in_memory;
    for (const auto& [key, tier, source, info] : copies) {
      if (info.size != fact.size) continue;
      fact.replicas.push_back(
          {source->is_local ? pool_.rank() : source->rank, info.tier, fact.size});
      if (info.tier == TierKind::Memory) in_memory.push_back({source->pool_id, info.serial});
    }
    if (in_memory.empty()) continue;
    if (readable->source->is_local) {  // It has just come into the pool.
      fact = in_pool(store::describe(pool_, space_, keys[i]));
      continue;
    }
    fact.gva = name_remote(space_.key(keys[i]).hash, fact.size, std::move(in_memory));
    if (fact.gva == 0) fact = {};
  }
  if (!known_.has_pins()) return facts;
  const Deadline now = Clock::now();
  for (std::size_t i = 0; i < keys.size(); ++i) show_lease(space_.key(keys[i]).hash, facts[i], now);
  return facts;
}

// vLLM-Ascend 0.35 leases first, and then reads at the address in the key info. That must be the
// leased one, even if the directory still lists a disk, or another copy has become the nearest.
void GvaSpace::show_lease(std::uint64_t key_hash, KeyFacts& fact, Deadline now) {
  if (fact.gva == 0 && fact.replicas.empty()) return;
  const KnownValue* leased = nullptr;
  for (const KnownValue* value = known_.first_of(key_hash); value != nullptr;
       value = value->same_key) {
    if (value->leases == 0 || value->has_expired(now) || value->is_idle()) continue;
    if (value->gva == fact.gva) return;
    if (leased == nullptr || value->expires > leased->expires) leased = value;
  }
  // Another value in the same pool means that the leased one was removed.
  if (leased == nullptr || (!leased->remote && fact.replicas.empty())) return;
  const std::uint32_t rank = leased->remote ? leased->remote->value->source->rank : pool_.rank();
  fact = {leased->size, leased->gva, {{rank, TierKind::Memory, leased->size}}};
}

void GvaSpace::remember_reported(Keys keys, std::span<const KeyFacts> facts) {
  const std::scoped_lock lock(mutex_);
  reported_.resize(kReportedSlots);
  const Deadline until = Clock::now() + kReportedFor;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const std::uint64_t hash = space_.key(keys[i]).hash;
    reported_[hash % kReportedSlots] = {hash, facts[i].gva, until};
  }
}

// Returns the address that this process has for any of the replicas, else a new one, or 0 if there
// is none.
Gva GvaSpace::name_remote(std::uint64_t key_hash, std::uint64_t size,
                          std::vector<WriteId> replicas) {
  const Deadline now = Clock::now();
  for (KnownValue* value = known_.first_of(key_hash); value != nullptr; value = value->same_key) {
    if (!value->remote || std::ranges::count(value->remote->replicas, replicas.front()) == 0)
      continue;
    if (value->leases == 0) value->expires = now;
    return value->gva;
  }
  const Result<std::uint64_t> serial = pool_.foreign_serial(size);
  if (!serial) return 0;
  KnownValue& value = known_.remember(key_hash, gva_of(*serial), size, now);
  value.remote = std::make_unique<KnownValue::Remote>(KnownValue::Remote{std::move(replicas)});
  return value.gva;
}

// vLLM-Ascend takes a key's address first, and then its lease, and only logs a copy that fails. If
// the value has changed tiers or hosts in between, the lease must fail, so that it recomputes.
bool GvaSpace::moved_since_reported(std::uint64_t key_hash, Gva gva, bool was_in_memory,
                                    Deadline now) {
  if (reported_.empty()) return false;
  ReportedAddress& reported = reported_[key_hash % kReportedSlots];
  if (reported.key_hash != key_hash || now > reported.until) return false;
  const Gva reported_gva = reported.last_checked = std::exchange(reported.gva, 0);
  if (reported_gva == 0 || reported_gva == gva) return false;
  return !was_in_memory || reported_gva >= gva_of(Pool::kFirstForeignSerial);
}

}  // namespace npukit::memcache
