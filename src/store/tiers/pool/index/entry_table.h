// The entry table is the only part of the index that is trusted after a crash.
#pragma once

#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/prefetch.h"
#include "store/core/key.h"
#include "store/tiers/pool/index/layout.h"

namespace npukit::store {

// This is a live object, as a look-up saw it. Returns false if there was none.
struct Found {
  EntryId id = 0;
  EntryStamp stamp{};

  explicit operator bool() const { return id != 0; }
};

// It has a bit for each entry, and so fits in a cache, where the entries do not.
class EntrySet {
 public:
  // `capacity` is that of the table.
  explicit EntrySet(std::uint64_t capacity) : words_(capacity / 64 + 1) {}

  // An entry takes two lines or more.
  void add(EntryId id) { words_[id / 128] |= std::uint64_t{1} << id / 2 % 64; }
  [[nodiscard]] bool has(EntryId id) const { return (words_[id / 128] >> id / 2 % 64 & 1) != 0; }

 private:
  std::vector<std::uint64_t> words_;
};

// Entries are cut from slabs, each of which holds one length of entry for good. So an id always
// points at an entry, and a look-up may follow a stale one. An id is an offset in 64-byte lines.
class EntryTable {
 public:
  static constexpr std::uint32_t kLineBytes = sizeof(Entry);
  static constexpr std::uint32_t kSlabLines = 1024;
  static constexpr std::uint32_t kSlabBytes = kSlabLines * kLineBytes;

  // Returns enough slabs for max_objects entries of every length.
  static std::uint64_t max_slabs(std::uint64_t max_objects);

  EntryTable(EntryTableState& state, std::byte* slabs, std::byte* slab_key_lines)
      : state_(&state),
        entries_(reinterpret_cast<Entry*>(slabs)),
        slab_key_lines_(reinterpret_cast<std::uint8_t*>(slab_key_lines)) {}

  Entry& operator[](EntryId id) const { return entries_[id]; }

  // Returns the entry if it is live and has this key. It needs no lock.
  [[nodiscard]] Found match(EntryId id, const Key& wanted) const {
    const std::string_view key = wanted.text;
    const Entry& entry = entries_[id];
    const EntryStamp stamp = entry.stamp.load(std::memory_order_acquire);
    if (stamp.state() != EntryState::Live ||
        entry.key_length.load(std::memory_order_relaxed) != key.size()) {
      return {};
    }
    const KeyWord* words = key_words(id);
    const std::size_t last = (key.size() - 1) / 8;
    std::uint64_t difference = words[last].load(std::memory_order_relaxed) ^ last_word(key);
    difference |= hash(id) ^ wanted.hash;
#pragma GCC unroll 4
    for (std::size_t i = 0; i < last; ++i) {
      difference |= words[i].load(std::memory_order_relaxed) ^ word_at(key, 8 * i);
    }
    return {difference == 0 && unchanged(id, stamp) ? id : 0, stamp};
  }

  // Tells whether what was just read from the entry belongs to the object that had this stamp.
  [[nodiscard]] bool unchanged(EntryId id, EntryStamp stamp) const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return entries_[id].stamp.load(std::memory_order_relaxed) == stamp;
  }

  [[nodiscard]] std::uint64_t hash(EntryId id) const {
    return std::atomic_ref(entries_[id].hash).load(std::memory_order_relaxed);
  }

  // Returns the key if the entry is live. It needs no lock.
  [[nodiscard]] std::optional<std::string> live_key(EntryId id) const;

  [[nodiscard]] EntryState state(EntryId id) const {
    return entries_[id].stamp.load(std::memory_order_acquire).state();
  }
  void set_state(EntryId id, EntryState state) const;

  void prefetch(EntryId id, std::size_t key_length) const {
    for (std::size_t line = 0; line <= key_lines(key_length); ++line) {
      prefetch_line(&entries_[id + line]);
    }
  }

  // Slabs are numbered from 1 to slabs(), which leaves id 0 to mean none.
  [[nodiscard]] std::uint32_t slabs() const {
    return state_->slabs.load(std::memory_order_acquire);
  }
  [[nodiscard]] std::uint64_t extent_bytes() const { return (slabs() + 1ULL) * kSlabBytes; }
  // Returns the most entries that the slabs can have, since each takes two lines or more.
  [[nodiscard]] std::uint64_t capacity() const { return extent_bytes() / (2ULL * kLineBytes); }
  [[nodiscard]] std::uint64_t in_use() const { return state_->in_use.get(); }
  [[nodiscard]] bool is_entry(EntryId id) const;

  template <typename Visit>
  void for_each_in_slab(std::uint32_t slab, Visit visit) const {
    const std::uint32_t lines = slab_key_lines_[slab] + 1U;
    for (EntryId id = slab * kSlabLines; id + lines <= (slab + 1) * kSlabLines; id += lines) {
      // The processor would fetch the keys too, and would stop at each page's end.
      prefetch_line(entries_ + id + kScanAhead * lines);
      visit(id);
    }
  }
  template <typename Visit>
  void for_each(Visit visit) const {
    for (std::uint32_t slab = 1, last = slabs(); slab <= last; ++slab)
      for_each_in_slab(slab, visit);
  }

  // The rest needs the writer lock.

  // Returns a Free entry that holds this key. Fewer than max_objects must be in use.
  EntryId allocate(const Key& new_key);
  void release(EntryId id);
  // Visits the id and the state of every entry on the way.
  template <typename Visit>
  void rebuild_free_lists(Visit visit) {
    state_->free_heads = {};
    std::uint64_t used = 0;
    for_each([&](EntryId id) {
      const EntryState its_state = state(id);
      its_state == EntryState::Free ? push_free(id) : void(++used);
      visit(id, its_state);
    });
    state_->in_use.set(used);
  }
  void check(std::vector<std::string>& problems) const;

 private:
  using KeyWord = std::atomic<std::uint64_t>;
  static constexpr std::size_t kScanAhead = 32;

  static std::size_t key_lines(std::size_t key_length) {
    return (key_length + kLineBytes - 1) / kLineBytes;
  }
  static std::uint64_t word_at(std::string_view key, std::size_t offset) {
    std::uint64_t word = 0;
    std::memcpy(&word, &key[offset], sizeof word);
    return word;
  }
  // Returns the key's last 1 to 8 bytes, padded with zeros.
  static std::uint64_t last_word(std::string_view key) {
    if (key.size() >= 8) return word_at(key, key.size() - 8) >> (-key.size() % 8 * 8);
    std::uint64_t word = 0;
    key.copy(reinterpret_cast<char*>(&word), key.size());
    return word;
  }
  [[nodiscard]] KeyWord* key_words(EntryId id) const {
    return reinterpret_cast<KeyWord*>(&entries_[id + 1]);
  }
  void push_free(EntryId id);
  void add_slab(std::size_t lines_of_key);

  EntryTableState* state_;
  Entry* entries_;
  std::uint8_t* slab_key_lines_;
};

}  // namespace npukit::store
