// vLLM-Ascend's workers read through the leases of their scheduler's process.
#include "native/gva/gva_space.h"
#include "store/tiers/pool/reading.h"

namespace npukit::memcache {

Status GvaSpace::read_borrowed(std::span<const GvaCopy<Piece>> copies, Memory memory) {
  if (pool_.control.has(ControlBlock::kPeers)) {
    // Another pool's address could be some other value's here.
    return fail(ErrorCode::NotFound,
                "GVAs cannot be passed between processes in a cluster: each must take its own "
                "leases (in vLLM-Ascend, turn use_scheduler_lookup off)");
  }
  NPUKIT_TRY(borrow(copies));
  return read(copies, memory);
}

Status GvaSpace::borrow(std::span<const GvaCopy<Piece>> copies) {
  const std::scoped_lock lock(mutex_);
  const Deadline now = Clock::now();
  known_.trim();
  std::vector<Gva> unknown_addresses;
  for (const GvaCopy<Piece>& copy : copies) {
    KnownValue* const value = known_.at(copy.address);
    if (value == nullptr) {
      unknown_addresses.push_back(copy.address);
    } else if (value->has_expired(now)) {
      value->leases = 0;
    }
  }
  if (unknown_addresses.empty()) return {};
  std::ranges::sort(unknown_addresses);

  // No table leads from a serial to its entry, but a leased value is among the pinned ones.
  ScopedPins pins(pool_.index.pins, pool_.attachment->client());
  for (const EntryId id : pool_.index.pins.scan().held) {
    const Entry& entry = pool_.index.entries[id];
    const Found found{id, entry.stamp.load(std::memory_order_acquire).in(EntryState::Live)};
    const Gva gva = gva_of(found.stamp.serial());
    const std::uint64_t size = entry.size.load(std::memory_order_relaxed);
    const auto address = std::ranges::lower_bound(unknown_addresses, gva);
    if (address == unknown_addresses.end() || *address - gva >= size) continue;
    if (!pins.add(id)) return out_of_pins(pool_);
    pins.fence();
    if (is_still_stored(pool_, found)) known_.remember(entry.hash, gva, size, now).found = found;
  }
  return {};
}

}  // namespace npukit::memcache
