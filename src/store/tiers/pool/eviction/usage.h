// What the policy knows of one key's past, and the class that this puts it in.
#pragma once

#include <algorithm>
#include <cstdint>

#include "store/tiers/pool/eviction/node.h"

namespace npukit::store {

// Levels measure age on a log scale, three to a doubling. Level 0 ends when 1/16 of the capacity
// has been used since, and the last level at 1,024 times the capacity.
inline constexpr std::uint32_t kLevels = 43;

// The classes form a table. A key's row is its number of returns, and its column is its pace.
inline constexpr std::uint32_t kRows = 5;
inline constexpr std::uint32_t kColumns = 12;
inline constexpr std::uint32_t kDeadTailClass = kRows * kColumns;
inline constexpr std::uint32_t kClasses = kDeadTailClass + 1;

// Says how a key that has yet to return was put.
enum class Origin : std::uint8_t {
  None,       // It has returned.
  Fresh,      // Nothing is known of its prefix.
  Extension,  // It followed keys that had just returned.
  Tail,       // It ended its batch.
};

// Any values are valid, since a ghost may be damaged or another key's.
struct Usage {
  static constexpr std::uint8_t kDeadTail = 0;
  static constexpr std::uint8_t kNew = 1;  // Each return raises the grade by one, up to kRows.
  static constexpr int kPacePerLevel = 4;
  static constexpr int kPacePerColumn = 10;

  std::uint8_t grade = kNew;
  std::uint8_t pace = 0;  // It is the smoothed level of the key's returns, or 0 if unknown.
  Origin origin = Origin::None;

  static Usage of(const PolicyNode& node) {
    return {static_cast<std::uint8_t>(node.grade), static_cast<std::uint8_t>(node.pace),
            static_cast<Origin>(node.origin)};
  }
  void save_to(PolicyNode& node) const {
    node.grade = grade;
    node.pace = pace;
    node.origin = static_cast<std::uint8_t>(origin);
  }

  [[nodiscard]] std::uint32_t row() const {
    return std::clamp<std::uint32_t>(grade, kNew, kRows) - kNew;
  }
  [[nodiscard]] std::uint32_t class_index() const {
    if (grade == kDeadTail) return kDeadTailClass;
    const std::uint32_t column = (pace + kPacePerColumn - 1) / kPacePerColumn;
    return row() * kColumns + std::min(column, kColumns - 1);
  }

  // The level is kLevels if the key's age is not known. The pace is the mean of the first returns,
  // and then moves a quarter of the way to each.
  [[nodiscard]] Usage after_return_at(std::uint32_t level) const {
    const std::uint32_t returns = std::min(row() + 1, kRows - 1);
    Usage next{.grade = static_cast<std::uint8_t>(kNew + returns), .pace = pace};
    if (level == kLevels) return next;
    const std::uint32_t count = pace == 0 ? 1 : returns;
    next.pace = (pace * (count - 1) + level * kPacePerLevel + count / 2) / count;
    return next;
  }

  bool operator==(const Usage&) const = default;
};

}  // namespace npukit::store
