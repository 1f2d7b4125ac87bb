// docs/directory-format.md describes how keys and their locations are written in the directory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>

#include "store/core/cluster_records.h"
#include "store/core/digest.h"

namespace npukit::store::directory {

static_assert(std::endian::native == std::endian::little, "structs are stored as they are");

// Every name begins with this. Its digit is the format's version.
inline constexpr std::string_view kPrefix = "npk2:";

template <typename Struct>
std::string_view bytes_of(const Struct& value) {
  static_assert(std::has_unique_object_representations_v<Struct>);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

// `bytes` must be long enough.
template <typename Struct>
Struct read_struct(std::string_view bytes) {
  std::array<char, sizeof(Struct)> raw{};
  bytes.copy(raw.data(), raw.size());
  return std::bit_cast<Struct>(raw);
}

// A cluster of servers puts each name in one of these slots, and each slot on one shard.
inline constexpr std::size_t kSlots = 16384;

// This is the servers' rule: a CRC-16 of the name, or of its first part in braces if it has one.
constexpr std::uint16_t slot_of(std::string_view name) {
  if (const std::size_t open = name.find('{'); open != std::string_view::npos) {
    const std::size_t close = name.find('}', open);
    if (close != std::string_view::npos && close != open + 1) {
      name = name.substr(open + 1, close - open - 1);
    }
  }
  unsigned crc = 0;
  for (const char letter : name) {
    unsigned top = ((crc >> 8) ^ static_cast<unsigned char>(letter)) & 0xffU;
    top ^= top >> 4;
    crc = (crc << 8) ^ (top << 12) ^ (top << 5) ^ top;
  }
  return static_cast<std::uint16_t>(crc % kSlots);
}

// The hosts, the log and the settings all have this slot, so that they fail over together.
inline constexpr std::uint16_t kHomeSlot = slot_of("{c}");

// Names the hash that holds the location records of a key or a group. No other name of ours has its
// length.
struct KeyName {
  explicit KeyName(const Digest& key) {
    kPrefix.copy(letters.data(), kPrefix.size());
    std::memcpy(letters.data() + kPrefix.size(), &key, sizeof key);
  }
  static std::optional<Digest> parse(std::string_view name) {
    if (name.size() != sizeof(KeyName) || !name.starts_with(kPrefix)) return std::nullopt;
    return read_struct<Digest>(name.substr(kPrefix.size()));
  }

  std::array<char, kPrefix.size() + sizeof(Digest)> letters;
};

inline std::uint16_t slot_of(const Digest& key) { return slot_of(bytes_of(KeyName(key))); }

}  // namespace npukit::store::directory
