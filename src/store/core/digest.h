// The directory and the disk's index name a key by its digest. Both only give hints, so whoever
// hands over bytes compares the whole key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "store/core/full_key.h"
#include "store/core/group.h"

namespace npukit::store {

struct Digest {
  static constexpr std::uint64_t kGroupSizeMask = 0x7f;

  std::uint64_t low = 0;   // It is the key's hash in the pool.
  std::uint64_t high = 0;  // A group's members share it, and its low bits are the group's size.

  static Digest of(FullKey full) {
    const auto [name, size] = Group::of(full.key);
    const std::uint64_t hash = XXH3_64bits_withSeed(name.data(), name.size(), full.space + 1);
    return {Key::of(full.key, full.space).hash, (hash & ~kGroupSizeMask) | size};
  }
  static Digest of(std::string_view full_key) { return of(FullKey::parse(full_key)); }
  bool operator==(const Digest&) const = default;

  // It is 0 for a key that is in no group.
  [[nodiscard]] std::size_t group_size() const { return high & kGroupSizeMask; }
  // Returns the digest under which the directory has this key's records.
  [[nodiscard]] Digest group() const { return {group_size() == 0 ? low : 0, high}; }

  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };
};

}  // namespace npukit::store
