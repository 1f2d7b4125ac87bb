#pragma once

#include <bitset>
#include <cstdint>
#include <deque>
#include <functional>
#include <span>
#include <vector>

#include "store/tiers/remote/directory/location_record.h"
#include "store/tiers/remote/directory/registrar.h"

namespace npukit::store::directory {

struct Outgoing {
  Change change;
  std::uint16_t hash_slot = 0;
  std::vector<MemberCopy> members;  // The publisher fills this in for a group.
};

// A group's size in the queue is the number of its members.
inline std::uint32_t keys_in(const Digest& key, std::uint64_t size) {
  return key.group_size() == 0 ? 1 : static_cast<std::uint32_t>(size);
}

// Tracks this host's keys, and which are still to be published. Changes to one key are merged, so a
// key has an entry only while it is held or its retraction is due. One batch is out at a time. It
// is not thread-safe.
class PublishQueue {
 public:
  // Tells whether the shard of this hash slot takes an addition, or a retraction.
  using Filter = std::function<bool(std::uint16_t hash_slot, bool is_addition)>;

  void apply(const Change& change);
  // The directory has nothing of ours any more, so every key is to be sent again.
  void start_over();
  // The keys of these hash slots are to be sent again, and so are all changes that were left out.
  void send_again(const std::bitset<kSlots>& hash_slots = {});
  // Values that were put by then are not published. Those that a change uncovers are sent now.
  void hide_until(WallTime time);

  [[nodiscard]] bool has_work() const { return delivered_ < mark() || is_sending_again(); }
  // Takes the newest additions, then the oldest changes, then keys to republish. It can take none.
  // What the filter stops is left out until send_again(), and holds up no mark.
  void take(std::vector<Outgoing>& batch, const Filter& filter = {});
  // This change of the last batch may or may not have been applied. It is left out likewise.
  void leave_out(const Outgoing& doubtful);
  void confirm() { delivered_ = taken_; }
  // The batch may have been lost. start_over() must come before the next one.
  void put_back(std::span<const Outgoing> batch);

  // Stands for all changes so far.
  [[nodiscard]] std::uint64_t mark() const { return taken_ + queue_.size(); }
  [[nodiscard]] bool has_delivered(std::uint64_t mark) const { return delivered_ >= mark; }
  [[nodiscard]] std::uint64_t held() const { return held_; }
  [[nodiscard]] std::uint64_t unsent() const { return unsent_; }
  [[nodiscard]] bool is_sending_again() const { return republished_ < to_republish_; }
  // Counts for each hash slot the keys that are held, and have been sent as they are now.
  [[nodiscard]] std::span<const std::uint32_t> sent() const { return sent_; }

 private:
  using Slot = std::uint32_t;
  static constexpr Slot kNoSlot = UINT32_MAX;

  struct KeyState {
    Digest key;
    std::uint64_t serial = 0;
    WallTime put_at = 0;
    std::uint64_t size : LocationRecord::kSizeBits = 0;
    std::uint64_t hash_slot : 14 = 0;
    bool on_disk : 1 = false;
    bool held : 1 = false;
    bool published : 1 = false;  // The last record that was sent says that we hold it.
    bool unsent : 1 = false;
    bool queued : 1 = false;  // It belongs to the slot, and outlasts the key.

    [[nodiscard]] CopyInfo info() const {
      return {size, serial, on_disk ? TierKind::Disk : TierKind::Memory, put_at};
    }
  };
  static_assert(sizeof(KeyState) == 40);

  // Returns where the key is in the index, or would go.
  [[nodiscard]] std::size_t index_of(const Digest& key) const;
  [[nodiscard]] std::size_t home_of(const Digest& key) const;
  Slot insert(const Digest& key);
  void erase(Slot slot);
  // It also keeps sent_, so a held entry may change only while it is unsent.
  void set_unsent(KeyState& entry, bool unsent);
  void send(Slot slot, std::vector<Outgoing>& batch, const Filter& filter);

  std::deque<KeyState> entries_;
  std::vector<Slot> free_;
  // It is probed linearly, and at most half full.
  std::vector<Slot> index_ = std::vector<Slot>(16, kNoSlot);
  std::deque<Slot> queue_;   // The oldest change is first.
  std::deque<Slot> newest_;  // These additions overtake the queue.
  std::uint64_t taken_ = 0;  // It counts all that ever left the queue.
  std::uint64_t delivered_ = 0;
  std::size_t republished_ = 0;  // These two count slots.
  std::size_t to_republish_ = 0;
  WallTime hidden_until_ = 0;
  std::uint64_t held_ = 0;
  std::uint64_t unsent_ = 0;
  std::vector<std::uint32_t> sent_ = std::vector<std::uint32_t>(kSlots);
};

}  // namespace npukit::store::directory
