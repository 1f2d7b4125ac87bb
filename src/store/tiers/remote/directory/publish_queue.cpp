#include "store/tiers/remote/directory/publish_queue.h"

namespace npukit::store::directory {
namespace {

// A new key waits for at most one batch of old work, which takes a server about a millisecond.
constexpr std::size_t kBatch = 512;
constexpr std::size_t kNewest = 2048;
// The search for keys to republish holds up changes, so a batch looks at no more than these.
constexpr std::size_t kSearched = 16384;

}  // namespace

std::size_t PublishQueue::home_of(const Digest& key) const {
  return (((key.low ^ std::rotl(key.high, 17)) * 0x9e3779b97f4a7c15) >> 32) & (index_.size() - 1);
}

std::size_t PublishQueue::index_of(const Digest& key) const {
  std::size_t at = home_of(key);
  while (index_[at] != kNoSlot && entries_[index_[at]].key != key) {
    at = (at + 1) & (index_.size() - 1);
  }
  return at;
}

PublishQueue::Slot PublishQueue::insert(const Digest& key) {
  if (free_.empty()) {
    if (2 * entries_.size() >= index_.size()) {
      index_.assign(2 * index_.size(), kNoSlot);
      for (Slot slot = 0; slot < entries_.size(); ++slot) {
        index_[index_of(entries_[slot].key)] = slot;
      }
    }
    free_.push_back(static_cast<Slot>(entries_.size()));
    entries_.emplace_back();
  }
  const Slot slot = free_.back();
  free_.pop_back();
  entries_[slot].key = key;
  entries_[slot].hash_slot = slot_of(key);
  index_[index_of(key)] = slot;
  return slot;
}

void PublishQueue::erase(Slot slot) {
  set_unsent(entries_[slot], false);
  free_.push_back(slot);
  // Later keys move up into the gap, unless that would put them before their home.
  const std::size_t mask = index_.size() - 1;
  std::size_t gap = index_of(entries_[slot].key);
  for (std::size_t next = (gap + 1) & mask; index_[next] != kNoSlot; next = (next + 1) & mask) {
    if (((next - home_of(entries_[index_[next]].key)) & mask) >= ((next - gap) & mask)) {
      index_[gap] = index_[next];
      gap = next;
    }
  }
  index_[gap] = kNoSlot;
}

void PublishQueue::set_unsent(KeyState& entry, bool unsent) {
  if (entry.unsent == unsent) return;
  entry.unsent = unsent;
  unsent_ = unsent ? unsent_ + 1 : unsent_ - 1;
  if (!entry.held || !entry.published) return;
  const std::uint32_t keys = keys_in(entry.key, entry.size);
  std::uint32_t& sent = sent_[entry.hash_slot];
  sent = unsent ? sent - keys : sent + keys;
}

void PublishQueue::apply(const Change& change) {
  Slot slot = index_[index_of(change.key)];
  if (slot == kNoSlot && !change.info) return;
  if (slot == kNoSlot) slot = insert(change.key);
  KeyState& entry = entries_[slot];
  if (entry.held && entry.published && !entry.unsent && entry.info() == change.info) return;
  set_unsent(entry, true);
  if (change.info) {
    if (!entry.held) ++held_;
    entry.held = true;
    entry.size = std::min(change.info->size, LocationRecord::kMaxSize);
    entry.serial = change.info->serial;
    entry.put_at = change.info->put_at;
    entry.on_disk = change.info->tier == TierKind::Disk;
    if (newest_.size() == kNewest) newest_.pop_front();
    newest_.push_back(slot);
  } else {
    if (entry.held) --held_;
    entry.held = false;
    if (!entry.published) return erase(slot);
  }
  if (!entry.queued) queue_.push_back(slot);
  entry.queued = true;
}

void PublishQueue::start_over() {
  for (Slot slot = 0; slot < entries_.size(); ++slot) {
    KeyState& entry = entries_[slot];
    if (entry.published && !entry.held) erase(slot);
    set_unsent(entry, entry.held);
    entry.published = false;
  }
  republished_ = 0;
  to_republish_ = entries_.size();
}

void PublishQueue::send_again(const std::bitset<kSlots>& hash_slots) {
  if (hash_slots.any()) {
    for (KeyState& entry : entries_) {
      if (entry.held && hash_slots[entry.hash_slot]) set_unsent(entry, true);
    }
  }
  republished_ = 0;
  to_republish_ = unsent_ == 0 ? 0 : entries_.size();
}

void PublishQueue::leave_out(const Outgoing& doubtful) {
  Slot slot = index_[index_of(doubtful.change.key)];
  if (slot == kNoSlot) slot = insert(doubtful.change.key);
  set_unsent(entries_[slot], true);
  entries_[slot].published = true;
}

void PublishQueue::hide_until(WallTime time) {
  if (std::exchange(hidden_until_, time) <= time) return;
  for (KeyState& entry : entries_) {
    if (entry.held && !entry.published) set_unsent(entry, true);
  }
  republished_ = 0;
  to_republish_ = entries_.size();
}

void PublishQueue::send(Slot slot, std::vector<Outgoing>& batch, const Filter& filter) {
  KeyState& entry = entries_[slot];
  if (!entry.unsent) return;
  if (entry.held && !entry.published && hidden_until_ != 0 && entry.put_at <= hidden_until_) {
    return set_unsent(entry, false);
  }
  const auto hash_slot = static_cast<std::uint16_t>(entry.hash_slot);
  if (filter && !filter(hash_slot, entry.held)) {
    // The old record may list what has gone, so a shard that takes no new one must lose it.
    if (!entry.published || !filter(hash_slot, false)) return;
    batch.push_back({{entry.key, std::nullopt}, hash_slot});
    entry.published = false;
    return;
  }
  batch.push_back(
      {{entry.key, entry.held ? std::optional(entry.info()) : std::nullopt}, hash_slot});
  entry.published = entry.held;
  set_unsent(entry, false);
  if (!entry.held) erase(slot);
}

void PublishQueue::take(std::vector<Outgoing>& batch, const Filter& filter) {
  batch.clear();
  // If additions could always overtake retractions, a burst would fill the directory.
  const std::size_t retractions = entries_.size() - free_.size() - held_;
  while (retractions > kBatch && queue_.size() > kNewest && newest_.size() > kBatch / 4) {
    newest_.pop_front();
  }
  for (const Slot slot : newest_) send(slot, batch, filter);
  newest_.clear();
  const std::size_t limit = batch.size() + kBatch;
  for (; !queue_.empty() && batch.size() < limit; queue_.pop_front(), ++taken_) {
    entries_[queue_.front()].queued = false;
    send(queue_.front(), batch, filter);
  }
  // It takes fewer when they would hold up a change, but never none.
  const std::size_t end = batch.empty() ? kBatch : batch.size() + kBatch / 4;
  const std::size_t last = std::min(to_republish_, republished_ + kSearched);
  while (republished_ < last && batch.size() < end) {
    send(static_cast<Slot>(republished_++), batch, filter);
  }
}

void PublishQueue::put_back(std::span<const Outgoing> batch) {
  // They go to the front, so that the marks that covered them still do.
  for (const Outgoing& lost : batch) {
    const Slot slot = index_[index_of(lost.change.key)];
    if (slot == kNoSlot || entries_[slot].queued || taken_ == delivered_) continue;
    entries_[slot].queued = true;
    queue_.push_front(slot);
    --taken_;
  }
}

}  // namespace npukit::store::directory
