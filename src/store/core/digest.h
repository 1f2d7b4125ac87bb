// The directory and the disk's index name a key by its digest. Both only give hints, so whoever
// hands over bytes compares the whole key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "store/core/full_key.h"

namespace npukit::store {

struct Digest {
  std::uint64_t low = 0;  // It is the key's hash in the pool.
  std::uint64_t high = 0;

  static Digest of(FullKey full) {
    return {Key::of(full.key, full.space).hash,
            XXH3_64bits_withSeed(full.key.data(), full.key.size(), full.space + 1)};
  }
  static Digest of(std::string_view full_key) { return of(FullKey::parse(full_key)); }
  bool operator==(const Digest&) const = default;

  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };
};

}  // namespace npukit::store
