// Every store to a block releases, so whichever one the evictor sees, earlier reads have ended.
#include "store/tiers/pool/index/pins.h"

#include <algorithm>
#include <span>
#include <utility>

#include "base/ordering.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

void sort_unique(std::vector<EntryId>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

// Returns how many of the block's cells can hold a pin.
std::uint32_t cells_in_use(const PinBlock& block) {
  const std::uint32_t count = std::min(block.count.load(kAcquire), PinTable::kIdsPerBlock);
  return block.kind.load(kAcquire) == PinKind::Revoked ? 0 : count;
}

}  // namespace

std::uint64_t PinTable::marks_bytes(std::uint64_t max_objects) {
  return round_up(max_blocks(max_objects) / 8 + 1, kFalseSharingBytes);
}

std::uint64_t PinTable::changes_bytes(std::uint64_t max_objects) {
  return marks_bytes(max_objects) + max_blocks(max_objects) * sizeof(SeenBlock);
}

PinTable::PinTable(IndexHeader& header, std::byte* blocks, std::byte* changes)
    : header_(&header),
      blocks_(reinterpret_cast<PinBlock*>(blocks)),
      marks_(reinterpret_cast<std::atomic<std::uint64_t>*>(changes)),
      seen_(reinterpret_cast<SeenBlock*>(changes + marks_bytes(header.max_objects))) {}

std::uint32_t PinTable::block_of(const std::atomic<EntryId>* cell) const {
  return (reinterpret_cast<std::uintptr_t>(cell) - reinterpret_cast<std::uintptr_t>(blocks_)) /
         sizeof(PinBlock);
}

std::uint32_t PinTable::claim(ClientId client, PinKind kind, bool prefers_polled) const {
  // A thread that keeps to one block keeps that block in its own cache.
  thread_local std::uint32_t last_polled = 0;
  thread_local std::uint32_t last_marked = 0;
  std::uint32_t block = kNoBlock;
  if (prefers_polled) {
    block = claim_among(client, 0, header_->polled_pin_blocks, kPolledBlocks, last_polled);
  }
  if (block == kNoBlock) {
    block = claim_among(client, kPolledBlocks, header_->pin_blocks,
                        max_blocks(header_->max_objects) - kPolledBlocks, last_marked);
  }
  if (block != kNoBlock) blocks_[block].kind.store(kind, kRelease);
  return block;
}

std::uint32_t PinTable::claim_among(ClientId client, std::uint32_t first,
                                    std::atomic<std::uint32_t>& in_use, std::uint64_t most,
                                    std::uint32_t& last_claimed) const {
  for (std::uint32_t at = last_claimed;;) {
    std::uint32_t count = in_use.load(kAcquire);
    for (std::uint32_t tried = 0; tried < count; ++tried, ++at) {
      if (at >= count) at = 0;
      std::atomic<ClientId>& owner = blocks_[first + at].owner;
      ClientId nobody = 0;
      if (owner.load(kRelaxed) == 0 && owner.compare_exchange_strong(nobody, client)) {
        return first + (last_claimed = at);
      }
    }
    if (count >= most) return kNoBlock;
    at = count;
    // Growing by a share keeps the searches of a full table few.
    const std::uint32_t grown = std::min<std::uint64_t>(count + 1 + count / 8, most);
    in_use.compare_exchange_strong(count, grown);
  }
}

void PinTable::release(std::uint32_t block) const {
  blocks_[block].count.store(0, kRelease);
  crash_point("pins: emptied");
  mark(block);
  blocks_[block].owner.store(0, kRelease);
}

// A block that changes hands meanwhile is safe, since its new owner sets the kind before any id.
void PinTable::revoke() const {
  for (std::uint32_t block = kPolledBlocks, end = blocks(); block < end; ++block) {
    std::atomic<PinKind>& kind = blocks_[block].kind;
    PinKind seen = kind.load(kRelaxed);
    if (seen == PinKind::Revocable) kind.compare_exchange_strong(seen, PinKind::Revoked);
    // Whoever revoked it before may have died without marking it.
    if (seen == PinKind::Revocable || seen == PinKind::Revoked) mark(block);
  }
}

PinnedSet PinTable::scan() const {
  PinnedSet pinned;
  for (const PinBlock& block : std::span(blocks_, blocks())) {
    const std::uint32_t count = cells_in_use(block);
    const PinKind kind = block.kind.load(kAcquire);
    for (const auto& cell : std::span(block.ids).first(count)) {
      const EntryId id = cell.load(kAcquire);
      if (id == 0) continue;
      pinned.all.push_back(id);
      if (kind == PinKind::Read || kind == PinKind::Held) pinned.of_users.push_back(id);
      if (kind == PinKind::Held) pinned.held.push_back(id);
    }
  }
  for (auto* const ids : {&pinned.all, &pinned.of_users, &pinned.held}) sort_unique(*ids);
  return pinned;
}

void PinTable::report_changes(const std::function<void(EntryId, int)>& report) const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const std::uint32_t polled = header_->polled_pin_blocks.load(kAcquire);
  for (std::uint32_t block = 0; block < polled; ++block) compare(block, report);
  for (std::uint32_t first = kPolledBlocks, end = blocks(); first < end; first += 64) {
    std::atomic<std::uint64_t>& word = marks_[first / 64];
    if (word.load(kRelaxed) == 0) continue;
    for (std::uint64_t marks = word.exchange(0, kAcquire); marks != 0; marks &= marks - 1) {
      compare(first + std::countr_zero(marks), report);
    }
  }
}

void PinTable::compare(std::uint32_t block, const std::function<void(EntryId, int)>& report) const {
  SeenBlock& seen = seen_[block];
  const std::uint32_t count = cells_in_use(blocks_[block]);
  for (std::uint32_t i = 0; i < std::max(count, seen.count); ++i) {
    const EntryId id = i < count ? blocks_[block].ids[i].load(kAcquire) : 0;
    if (id == seen.ids[i]) continue;
    if (id != 0) report(id, 1);
    if (const EntryId old = std::exchange(seen.ids[i], id); old != 0) report(old, -1);
  }
  if (seen.count != count) seen.count = count;
}

void PinTable::forget_reports() const {
  for (std::uint32_t block = 0, count = blocks(); block < count; ++block) {
    seen_[block] = {};
    mark(block);
  }
}

void PinTable::release_dead(const std::function<bool(ClientId)>& is_alive) const {
  for (std::uint32_t block = 0, count = blocks(); block < count; ++block) {
    const ClientId owner = blocks_[block].owner.load(kAcquire);
    // Look again: before it went, the owner may have handed the block on.
    if (owner != 0 && !is_alive(owner) && blocks_[block].owner.load(kAcquire) == owner) {
      release(block);
    }
  }
}

bool ScopedPins::add(EntryId id) {
  if (block_ == PinTable::kNoBlock || count_ == PinTable::kIdsPerBlock) {
    const bool is_first = block_ == PinTable::kNoBlock;
    const std::uint32_t block = table_.claim(client_, PinKind::Read, is_first);
    if (block == PinTable::kNoBlock) return false;
    if (!is_first) table_.mark(block_);
    table_[block].chain = block_;
    block_ = block;
    count_ = 0;
  }
  table_[block_].ids[count_++].store(id, kRelease);
  table_[block_].count.store(count_, kRelease);
  return true;
}

ScopedPins::~ScopedPins() {
  while (block_ != PinTable::kNoBlock) table_.release(std::exchange(block_, table_[block_].chain));
}

PinCells::Cell* PinCells::pin(EntryId id) {
  if (free_cells_.empty()) {
    const std::uint32_t block = table_.claim(client_, kind_, false);
    if (block == PinTable::kNoBlock) return nullptr;
    blocks_.push_back(block);
    for (auto& cell : table_[block].ids) {
      cell.store(0, kRelease);
      free_cells_.push_back(&cell);
    }
    table_[block].count.store(PinTable::kIdsPerBlock, kRelease);
  }
  Cell* const cell = free_cells_.back();
  free_cells_.pop_back();
  cell->store(id, kRelease);
  table_.mark(table_.block_of(cell));
  return cell;
}

void PinCells::unpin(Cell* cell) {
  cell->store(0, kRelease);
  table_.mark(table_.block_of(cell));
  free_cells_.push_back(cell);
  if (free_cells_.size() == blocks_.size() * PinTable::kIdsPerBlock) release_blocks();
}

bool PinCells::is_revoked() const {
  std::atomic_thread_fence(std::memory_order_acquire);
  return std::ranges::any_of(blocks_, [this](std::uint32_t block) {
    return table_[block].kind.load(kRelaxed) == PinKind::Revoked;
  });
}

void PinCells::release_blocks() {
  for (const std::uint32_t block : blocks_) table_.release(block);
  blocks_.clear();
  free_cells_.clear();
}

bool HeldPins::add(EntryId id) {
  const std::scoped_lock lock(mutex_);
  if (const auto pin = pins_.find(id); pin != pins_.end()) {
    ++pin->second.holders;
    return true;
  }
  PinCells::Cell* const cell = cells_.pin(id);
  if (cell != nullptr) pins_.emplace(id, Pin{cell, 1});
  return cell != nullptr;
}

void HeldPins::remove(EntryId id) {
  const std::scoped_lock lock(mutex_);
  const auto pin = pins_.find(id);
  if (--pin->second.holders > 0) return;
  cells_.unpin(pin->second.cell);
  pins_.erase(pin);
}

}  // namespace npukit::store
