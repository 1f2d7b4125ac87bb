// The directory and the disk's index name a key by its digest. Both only give hints, so whoever
// hands over bytes compares the whole key.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "store/core/key.h"

namespace npukit::store {

struct Digest {
  std::uint64_t low = 0;
  std::uint64_t high = 0;

  static Digest of(std::string_view key) {
    const XXH128_hash_t hash = XXH3_128bits(key.data(), key.size());
    return {hash.low64, hash.high64};
  }
  bool operator==(const Digest&) const = default;

  struct Hash {
    std::size_t operator()(const Digest& digest) const noexcept { return digest.low; }
  };
};

}  // namespace npukit::store
