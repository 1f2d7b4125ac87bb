// A location record says that one host holds a key, or some members of a group. Its field in the
// key's or the group's hash is the holder's 8 bytes.
#pragma once

#include <span>
#include <string>

#include "store/tiers/remote/directory/format.h"

namespace npukit::store::directory {

struct MemberCopy {
  std::uint64_t key = 0;  // It is the low half of the member's digest.
  CopyInfo info;
};

// It refers to bytes that must outlive it.
class LocationRecord {
 public:
  static constexpr int kSizeBits = 45;
  static constexpr std::uint64_t kMaxSize = (1ULL << kSizeBits) - 1;

  struct Head {
    Incarnation holder = 0;
    std::uint64_t stamp = 0;
  };

  // These replace `bytes`. The host's clock is `clock_offset` ahead of the directory's.
  static void write(std::string& bytes, Head head, const CopyInfo& info, WallTime clock_offset) {
    bytes.assign(bytes_of(head)).append(bytes_of(Copy::of(info, clock_offset)));
  }
  static void write(std::string& bytes, Head head, std::span<const MemberCopy> members,
                    WallTime clock_offset) {
    bytes.assign(bytes_of(head));
    for (const auto& [key, info] : members) {
      bytes.append(bytes_of(Member{key, Copy::of(info, clock_offset)}));
    }
  }

  static std::optional<LocationRecord> parse(std::string_view bytes) {
    if (bytes.size() < sizeof(Head)) return std::nullopt;
    const LocationRecord record(read_struct<Head>(bytes), bytes.substr(sizeof(Head)));
    const bool is_whole = record.is_of_one_key() || record.body_.size() % sizeof(Member) == 0;
    return is_whole && record.head_.holder != 0 ? std::optional(record) : std::nullopt;
  }

  [[nodiscard]] Head head() const { return head_; }
  // The record must be one of those under `key.group()`.
  [[nodiscard]] std::optional<CopyInfo> copy_of(const Digest& key) const {
    if (is_of_one_key() != (key.group_size() == 0)) return std::nullopt;
    if (is_of_one_key()) return read_struct<Copy>(body_).info();
    for (std::string_view rest = body_; !rest.empty(); rest.remove_prefix(sizeof(Member))) {
      const auto member = read_struct<Member>(rest);
      if (member.key == key.low) return member.copy.info();
    }
    return std::nullopt;
  }

 private:
  struct Copy {
    static constexpr std::uint64_t kOnDisk = 1ULL << kSizeBits;

    static Copy of(const CopyInfo& info, WallTime clock_offset) {
      return {info.serial, info.put_at - clock_offset,
              std::min(info.size, kMaxSize) | (info.tier == TierKind::Disk ? kOnDisk : 0)};
    }
    [[nodiscard]] std::optional<CopyInfo> info() const {
      if (packed > (kMaxSize | kOnDisk)) return std::nullopt;
      return CopyInfo{packed & kMaxSize, serial,
                      (packed & kOnDisk) != 0 ? TierKind::Disk : TierKind::Memory, put_at};
    }

    std::uint64_t serial;
    WallTime put_at;
    std::uint64_t packed;
  };
  struct Member {
    std::uint64_t key;
    Copy copy;
  };
  static_assert(sizeof(Head) == 16 && sizeof(Copy) == 24 && sizeof(Member) == 32);

  LocationRecord(Head head, std::string_view body) : head_(head), body_(body) {}
  [[nodiscard]] bool is_of_one_key() const { return body_.size() == sizeof(Copy); }

  Head head_;
  std::string_view body_;
};

}  // namespace npukit::store::directory
