#include "store/tiers/disk/backend/format.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "store/core/full_key.h"
#include "store/core/packing.h"

namespace npukit::store::disk {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kPrefix = "npukit-v";
constexpr std::array<std::string_view, 3> kSuffixes{"keys", "values", "state"};
constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 60;  // Sums of two cannot overflow.

struct StoredRecord {
  static constexpr std::uint32_t kVersion = kFormatVersion;

  std::uint16_t version;
  std::uint16_t key_size;
  std::uint32_t slot;
  std::uint64_t segment;
  WallTime put_at;
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t value_checksum;
  std::array<char, kMaxFullKeyBytes> key;
  std::uint64_t checksum;
};

struct RecordOfVersion1 {
  static constexpr std::uint32_t kVersion = 1;

  std::uint32_t version;
  std::uint32_t key_size;
  std::uint64_t segment;
  std::uint64_t slot;
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t value_checksum;
  WallTime put_at;  // It is always 0.
  std::array<char, kMaxKeyBytes> key;
  std::uint64_t checksum;
};

template <typename Stored>
std::optional<Record> decode(std::string_view bytes, RecordId place) {
  static_assert(sizeof(Stored) == kRecordBytes);
  if (bytes.size() < sizeof(Stored)) return std::nullopt;
  Stored stored;
  bytes.copy(reinterpret_cast<char*>(&stored), sizeof(Stored));
  if (stored.version != Stored::kVersion ||
      stored.checksum != XXH3_64bits(&stored, offsetof(Stored, checksum)) ||
      stored.segment != place.segment || stored.slot != place.slot || stored.key_size == 0 ||
      stored.key_size > stored.key.size() || stored.offset % kBlockBytes != 0 ||
      stored.offset > kMaxFileBytes || stored.size > kMaxFileBytes || stored.put_at < 0 ||
      stored.put_at >= kEndOfTime) {
    return std::nullopt;
  }
  return Record{bytes.substr(offsetof(Stored, key), stored.key_size), stored.offset, stored.size,
                stored.value_checksum, stored.put_at};
}

struct StoredState {
  std::uint64_t version = kFormatVersion;
  State state;
  std::uint64_t checksum = 0;

  void fields(auto& archive) { archive(version, state.sequence, state.contents, checksum); }
  [[nodiscard]] std::uint64_t hash() const {
    return XXH3_64bits_withSeed(state.contents.data(), state.contents.size(), state.sequence);
  }
};

}  // namespace

std::string to_string(FileName name) {
  return fmt::format("{}{}-{:016x}.{}", kPrefix, name.version, name.number,
                     kSuffixes.at(static_cast<std::size_t>(name.kind)));
}

std::optional<FileName> parse_file_name(std::string_view text) {
  const std::string_view tail = text.substr(text.rfind('-') + 1);
  std::uint64_t number = 0;
  std::from_chars(tail.data(), tail.data() + tail.size(), number, 16);
  const std::uint32_t version = version_in(text).value_or(0);
  if (number == 0 || number > kMaxFileBytes || version == 0 || version > kFormatVersion) {
    return std::nullopt;
  }
  for (const FileKind kind : {FileKind::Keys, FileKind::Values, FileKind::State}) {
    if (const FileName name{kind, number, version}; to_string(name) == text) return name;
  }
  return std::nullopt;
}

std::optional<std::uint32_t> version_in(std::string_view file_name) {
  if (!file_name.starts_with(kPrefix)) return std::nullopt;
  const char* end = file_name.data() + file_name.size();
  std::uint32_t version = 0;
  const auto [rest, error] = std::from_chars(file_name.data() + kPrefix.size(), end, version);
  if (error != std::errc() || rest == end || *rest != '-') return std::nullopt;
  return version;
}

std::array<char, kRecordBytes> encode_record(const Record& record, RecordId place) {
  StoredRecord stored{.version = StoredRecord::kVersion,
                      .key_size = static_cast<std::uint16_t>(record.key.size()),
                      .slot = place.slot,
                      .segment = place.segment,
                      .put_at = record.put_at,
                      .offset = record.offset,
                      .size = record.size,
                      .value_checksum = record.checksum};
  record.key.copy(stored.key.data(), stored.key.size());
  stored.checksum = XXH3_64bits(&stored, offsetof(StoredRecord, checksum));
  return std::bit_cast<std::array<char, kRecordBytes>>(stored);
}

std::optional<Record> decode_record(std::string_view bytes, RecordId place) {
  return decode<StoredRecord>(bytes, place);
}

std::optional<Record> decode_record_of_version_1(std::string_view bytes, RecordId place) {
  return decode<RecordOfVersion1>(bytes, place);
}

std::string encode_state(const State& state) {
  StoredState stored{.state = state};
  stored.checksum = stored.hash();
  return pack(std::move(stored));
}

std::optional<State> decode_state(std::string_view bytes) {
  auto stored = unpack<StoredState>(bytes);
  if (stored.version != kFormatVersion || stored.checksum != stored.hash()) return std::nullopt;
  return std::move(stored.state);
}

std::uint64_t checksum_of(std::span<const ConstPiece> pieces, std::uint64_t offset) {
  std::uint64_t sum = 0;
  XXH3_state_t split;  // It hashes a stripe that spans pieces.
  XXH3_INITSTATE(&split);
  for (const ConstPiece& piece : pieces) {
    const char* data = static_cast<const char*>(piece.data);
    for (std::size_t left = piece.size; left > 0;) {
      const std::uint64_t stripe = offset / kStripeBytes;
      const std::uint64_t filled = offset % kStripeBytes;
      const std::size_t count = std::min<std::uint64_t>(left, kStripeBytes - filled);
      if (count == kStripeBytes) {
        sum += XXH3_64bits_withSeed(data, count, stripe);
      } else {
        if (filled == 0) XXH3_64bits_reset_withSeed(&split, stripe);
        XXH3_64bits_update(&split, data, count);
        if (filled + count == kStripeBytes) sum += XXH3_64bits_digest(&split);
      }
      data += count;
      offset += count;
      left -= count;
    }
  }
  return offset % kStripeBytes == 0 ? sum : sum + XXH3_64bits_digest(&split);
}

}  // namespace npukit::store::disk
