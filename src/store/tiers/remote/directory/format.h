// docs/directory-format.md describes how keys and their locations are written in the directory.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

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

// Names the string that holds a key's location records. No other name of ours has its length.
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

// Holds what one host last published about a key.
class LocationRecord {
 public:
  static constexpr std::uint64_t kMaxSize = (1ULL << 48) - 1;

  // Without `info`, it is a retraction. The host's clock is `clock_offset` ahead of the
  // directory's.
  static LocationRecord of(Incarnation holder, const std::optional<CopyInfo>& info,
                           WallTime clock_offset = 0) {
    LocationRecord record;
    record.holder_ = holder;
    if (info) {
      record.serial_ = info->serial;
      record.put_at_ = info->put_at - clock_offset;
      record.packed_ = std::min(info->size, kMaxSize) | kHeld;
      if (info->tier == TierKind::Disk) record.packed_ |= kOnDisk;
    }
    record.packed_ |= record.check();
    return record;
  }

  [[nodiscard]] bool is_sound() const { return holder_ != 0 && (packed_ & kCheck) == check(); }
  [[nodiscard]] bool is_held() const { return (packed_ & kHeld) != 0; }
  [[nodiscard]] Incarnation holder() const { return holder_; }
  [[nodiscard]] CopyInfo info() const {
    return {packed_ & kMaxSize, serial_,
            (packed_ & kOnDisk) != 0 ? TierKind::Disk : TierKind::Memory, put_at_};
  }

 private:
  static constexpr std::uint64_t kHeld = 1ULL << 48;
  static constexpr std::uint64_t kOnDisk = 1ULL << 49;
  static constexpr std::uint64_t kCheck = ~0ULL << 50;

  [[nodiscard]] std::uint64_t check() const {
    return ((holder_ + serial_ + static_cast<std::uint64_t>(put_at_) + (packed_ & ~kCheck)) *
            0x9e3779b97f4a7c15) &
           kCheck;
  }

  Incarnation holder_ = 0;
  std::uint64_t serial_ = 0;
  WallTime put_at_ = 0;
  std::uint64_t packed_ = 0;
};

// Returns each host's last record, the latest first. Records are counted from the value's end, so
// that one appended to a foreign value is still found.
inline void decode_records(std::string_view value, std::vector<LocationRecord>& latest) {
  constexpr std::size_t kMaxRecords = 8 * kMaxHosts;
  latest.clear();
  for (std::size_t left = std::min(value.size() / sizeof(LocationRecord), kMaxRecords); left > 0;
       --left) {
    const auto record =
        read_struct<LocationRecord>(value.substr(value.size() - sizeof(LocationRecord)));
    value.remove_suffix(sizeof(LocationRecord));
    if (record.is_sound() &&
        std::ranges::find(latest, record.holder(), &LocationRecord::holder) == latest.end()) {
      latest.push_back(record);
    }
  }
}

}  // namespace npukit::store::directory
