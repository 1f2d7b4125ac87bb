#include "store/tiers/pool/index/entry_table.h"

#include <fmt/core.h>

#include "npukit/store.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::store {

static_assert(kMaxKeyBytes == 4 * EntryTable::kLineBytes);

std::uint64_t EntryTable::max_slabs(std::uint64_t max_objects) {
  std::uint64_t slabs = 1;
  for (std::size_t lines = 1; lines <= key_lines(kMaxKeyBytes); ++lines) {
    slabs += max_objects / (kSlabLines / (lines + 1)) + 1;
  }
  return slabs;
}

std::optional<std::string> EntryTable::live_key(EntryId id) const {
  const EntryStamp stamp = entries_[id].stamp.load(std::memory_order_acquire);
  if (stamp.state() != EntryState::Live) return std::nullopt;
  const std::size_t length =
      std::min<std::size_t>(entries_[id].key_length.load(std::memory_order_relaxed), kMaxKeyBytes);
  std::array<std::uint64_t, kMaxKeyBytes / 8> words{};
  for (std::size_t i = 0; 8 * i < length; ++i) {
    words[i] = key_words(id)[i].load(std::memory_order_relaxed);
  }
  if (!unchanged(id, stamp)) return std::nullopt;
  return std::string(reinterpret_cast<const char*>(words.data()), length);
}

void EntryTable::set_state(EntryId id, EntryState state) const {
  std::atomic<EntryStamp>& stamp = entries_[id].stamp;
  stamp.store(stamp.load(std::memory_order_relaxed).in(state), std::memory_order_release);
}

bool EntryTable::is_entry(EntryId id) const {
  const std::uint32_t slab = id / kSlabLines;
  if (slab == 0 || slab > slabs()) return false;
  const std::uint32_t lines = slab_key_lines_[slab] + 1U;
  return id % kSlabLines % lines == 0 && id % kSlabLines + lines <= kSlabLines;
}

EntryId EntryTable::allocate(const Key& new_key) {
  const std::string_view key = new_key.text;
  EntryId& head = state_->free_heads[key_lines(key.size()) - 1];
  if (head == 0) add_slab(key_lines(key.size()));
  const EntryId id = head;
  head = entries_[id].links.next;
  state_->in_use += 1;

  // A look-up that sees any of the new key must also see that the old object has gone.
  std::atomic_thread_fence(std::memory_order_release);
  const std::size_t last = (key.size() - 1) / 8;
  for (std::size_t i = 0; i < last; ++i) {
    key_words(id)[i].store(word_at(key, 8 * i), std::memory_order_relaxed);
  }
  key_words(id)[last].store(last_word(key), std::memory_order_relaxed);
  entries_[id].key_length.store(static_cast<std::uint16_t>(key.size()), std::memory_order_relaxed);
  std::atomic_ref(entries_[id].hash).store(new_key.hash, std::memory_order_relaxed);
  return id;
}

void EntryTable::release(EntryId id) {
  set_state(id, EntryState::Free);
  crash_point("entry: freed");
  push_free(id);
  state_->in_use -= 1;
}

void EntryTable::push_free(EntryId id) {
  EntryId& head = state_->free_heads[slab_key_lines_[id / kSlabLines] - 1];
  entries_[id].links.next = head;
  head = id;
}

void EntryTable::add_slab(std::size_t lines_of_key) {
  const std::uint32_t slab = slabs() + 1;
  slab_key_lines_[slab] = static_cast<std::uint8_t>(lines_of_key);
  state_->slabs.store(slab, std::memory_order_release);
  crash_point("entry: slab added");
  for_each_in_slab(slab, [this](EntryId id) { push_free(id); });
}

void EntryTable::check(std::vector<std::string>& problems) const {
  std::uint64_t used = 0;
  std::uint64_t free = 0;
  for_each([&](EntryId id) { ++(state(id) == EntryState::Free ? free : used); });
  std::uint64_t listed = 0;
  for (EntryId id : state_->free_heads) {
    for (; listed <= free && is_entry(id) && state(id) == EntryState::Free; ++listed) {
      id = entries_[id].links.next;
    }
  }
  if (used != in_use() || listed != free) {
    problems.push_back(
        fmt::format("{} entries are in use and {} free, but {} are counted and {} listed", used,
                    free, in_use(), listed));
  }
}

}  // namespace npukit::store
