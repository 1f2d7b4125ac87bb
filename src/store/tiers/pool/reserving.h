#pragma once

#include <functional>

#include "store/tiers/pool/pool.h"

namespace npukit::store {

struct PendingPut {
  enum class Stage {
    Wanted,
    Present,   // The pool has the key already.
    Reserved,  // It owns an entry in the state Writing.
    Ended,     // It was published, handed on, or has failed.
  };

  Status* result;
  Key key;
  std::uint64_t size;
  const PutItem* item = nullptr;  // It has the bytes, if they come at once.
  std::optional<int> device;
  Stage stage = Stage::Wanted;
  EntryId entry = 0;
  Found found;                 // The last look-up found this.
  WallTime put_at = 0;         // It is set only for a value that comes back from disk.
  std::uint32_t position = 0;  // Its call has this many puts before it.

  void fail_with(Error error) {
    *result = Failure(std::move(error));
    stage = Stage::Ended;
  }
};

// Finds the puts of a batch that repeat an earlier one's key.
class FirstOfKey {
 public:
  explicit FirstOfKey(std::size_t items) : slots_(std::bit_ceil(2 * items)) {}

  // Returns the first put with this one's key, which may be this one.
  const PendingPut& find_or_add(const PendingPut& put) {
    for (std::size_t at = put.key.hash;; ++at) {
      const PendingPut*& slot = slots_[at & (slots_.size() - 1)];
      if (slot == nullptr) slot = &put;
      if (slot->key.hash == put.key.hash && slot->key.text == put.key.text) return *slot;
    }
  }

 private:
  std::vector<const PendingPut*> slots_;
};

Status check_value_size(std::uint64_t size);

// Reserves space in steps, each of as many puts as the pool can take at once, from the last put to
// the first. `take` gets each step, and must end the puts that are Reserved, or they are abandoned.
void reserve_in_steps(Pool& pool, const Namespace& space, std::span<PendingPut> puts,
                      const std::function<Status(std::span<PendingPut>)>& take);

// Ends every put, and stores those that are Reserved and have not failed. After an error, nothing
// has changed.
Status publish(Pool& pool, const Namespace& space, std::span<PendingPut> puts);

}  // namespace npukit::store
