// These pure functions code the disk tier's files and names. See docs/disk-format.md.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/size.h"
#include "npukit/store.h"
#include "store/core/clock.h"

namespace npukit::store::disk {

inline constexpr std::uint32_t kFormatVersion = 2;
inline constexpr std::uint64_t kBlockBytes = 4 * kKiB;  // Values start at multiples of it.
// Values are hashed in parts of this size.
inline constexpr std::uint64_t kStripeBytes = 256 * kKiB;
inline constexpr std::size_t kRecordBytes = 320;
inline constexpr std::size_t kMaxStateBytes = 4 * kMiB;
inline constexpr std::uint32_t kMaxSlots = 65536;  // A segment has this many records.

constexpr std::uint64_t padded(std::uint64_t size) { return round_up(size, kBlockBytes); }
// Returns what a value adds to a segment.
constexpr std::uint64_t footprint(std::uint64_t size) { return padded(size) + kRecordBytes; }

enum class FileKind { Keys, Values, State };

struct FileName {
  FileKind kind = FileKind::Keys;
  std::uint64_t number = 0;
  std::uint32_t version = kFormatVersion;

  bool operator==(const FileName&) const = default;
};

constexpr FileName keys_of(std::uint64_t segment) { return {FileKind::Keys, segment}; }
constexpr FileName values_of(std::uint64_t segment) { return {FileKind::Values, segment}; }

std::string to_string(FileName name);
// Returns nothing unless it is exactly a name that this version or an earlier one gives.
std::optional<FileName> parse_file_name(std::string_view text);
// Returns the format version that a name of any release carries.
std::optional<std::uint32_t> version_in(std::string_view file_name);

// Says where a record is. Segments count from 1.
struct RecordId {
  std::uint64_t segment = 0;
  std::uint32_t slot = 0;

  auto operator<=>(const RecordId&) const = default;
};

struct Record {
  std::string_view key;      // It is the full key.
  std::uint64_t offset = 0;  // It is in the segment's values file.
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
  WallTime put_at = 0;

  bool operator==(const Record&) const = default;
};

// A record is valid only at the place that it was made for. A decoded key points into `bytes`.
std::array<char, kRecordBytes> encode_record(const Record& record, RecordId place);
std::optional<Record> decode_record(std::string_view bytes, RecordId place);
// Its key is a plain one, and it has no time.
std::optional<Record> decode_record_of_version_1(std::string_view bytes, RecordId place);

struct State {
  std::uint64_t sequence = 0;  // Of the two copies, the higher counts.
  std::string contents;

  bool operator==(const State&) const = default;
};

std::string encode_state(const State& state);
// Bytes past its end are ignored.
std::optional<State> decode_state(std::string_view bytes);

// Returns the share of a value's checksum that comes from these bytes, which begin a stripe at
// `offset`. Shares add up, so threads can check the parts of one value in any order.
std::uint64_t checksum_of(std::span<const ConstPiece> pieces, std::uint64_t offset = 0);

}  // namespace npukit::store::disk
