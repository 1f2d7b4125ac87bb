// Every store to a block releases, so whichever one the evictor sees, earlier reads have ended.
#include "store/tiers/pool/index/pins.h"

#include <span>
#include <utility>

#include "base/ordering.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kIdsPerBlock = std::tuple_size_v<decltype(PinBlock::ids)>;

void sort_unique(std::vector<EntryId>& ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

}  // namespace

std::uint32_t PinTable::claim(ClientId client, bool held) const {
  // A thread that keeps to one block keeps that block in its own cache.
  thread_local std::uint32_t last_claimed = 0;
  for (std::uint32_t block = last_claimed;;) {
    std::uint32_t count = blocks();
    for (std::uint32_t tried = 0; tried < count; ++tried, ++block) {
      if (block >= count) block = 0;
      ClientId nobody = 0;
      if (blocks_[block].owner.load(kRelaxed) == 0 &&
          blocks_[block].owner.compare_exchange_strong(nobody, client)) {
        blocks_[block].held.store(held ? 1 : 0, kRelease);
        return last_claimed = block;
      }
    }
    if (count >= max_blocks(header_->max_objects)) return kNoBlock;
    block = count;
    header_->pin_blocks.compare_exchange_strong(count, count + 1);
  }
}

void PinTable::release(std::uint32_t block) const {
  blocks_[block].count.store(0, kRelease);
  crash_point("pins: emptied");
  blocks_[block].owner.store(0, kRelease);
}

PinnedSet PinTable::scan() const {
  std::atomic_thread_fence(std::memory_order_seq_cst);
  PinnedSet pinned;
  for (const PinBlock& block : std::span(blocks_, blocks())) {
    const std::uint32_t count = std::min(block.count.load(kAcquire), kIdsPerBlock);
    const bool held = block.held.load(kAcquire) != 0;
    for (const auto& cell : std::span(block.ids).first(count)) {
      const EntryId id = cell.load(kAcquire);
      if (id == 0) continue;
      pinned.all.push_back(id);
      if (held) pinned.held.push_back(id);
    }
  }
  sort_unique(pinned.all);
  sort_unique(pinned.held);
  return pinned;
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
  if (block_ == PinTable::kNoBlock || count_ == kIdsPerBlock) {
    const std::uint32_t block = table_.claim(client_, false);
    if (block == PinTable::kNoBlock) return false;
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
    const std::uint32_t block = table_.claim(client_, kind_ == PinKind::Held);
    if (block == PinTable::kNoBlock) return nullptr;
    blocks_.push_back(block);
    for (auto& cell : table_[block].ids) {
      cell.store(0, kRelease);
      free_cells_.push_back(&cell);
    }
    table_[block].count.store(kIdsPerBlock, kRelease);
  }
  Cell* const cell = free_cells_.back();
  free_cells_.pop_back();
  cell->store(id, kRelease);
  return cell;
}

void PinCells::unpin(Cell* cell) {
  cell->store(0, kRelease);
  free_cells_.push_back(cell);
  if (free_cells_.size() == blocks_.size() * kIdsPerBlock) release_blocks();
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
