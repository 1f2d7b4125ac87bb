#pragma once

#include <map>
#include <vector>

#include "store/core/copy/plan.h"

namespace npukit::store {

class RangeSet {
 public:
  void insert(Range range) {
    if (range.size == 0) return;
    std::uint64_t end = range.offset + range.size;
    auto next = ends_.upper_bound(range.offset);
    for (; next != ends_.end() && next->first <= end; next = ends_.erase(next)) {
      end = std::max(end, next->second);
    }
    if (next != ends_.begin() && std::prev(next)->second >= range.offset) {
      std::prev(next)->second = std::max(std::prev(next)->second, end);
    } else {
      ends_.emplace_hint(next, range.offset, end);
    }
  }

  void erase(Range range) {
    if (range.size == 0) return;
    insert(range);
    const auto whole = std::prev(ends_.upper_bound(range.offset));
    const std::uint64_t end = range.offset + range.size;
    if (whole->second > end) ends_.emplace(end, whole->second);
    whole->second = range.offset;
    if (whole->first == whole->second) ends_.erase(whole);
  }

  bool operator==(const RangeSet&) const = default;

  // They are in order, and no two touch.
  [[nodiscard]] std::vector<Range> ranges() const {
    std::vector<Range> all;
    all.reserve(ends_.size());
    for (const auto& [start, end] : ends_) all.push_back({start, end - start});
    return all;
  }

  // Tells whether it has all of the first `size` bytes.
  [[nodiscard]] bool covers(std::uint64_t size) const {
    return size == 0 || (ends_.contains(0) && ends_.at(0) >= size);
  }

  // Returns what is missing of the first `size` bytes, in order. No range may reach beyond them.
  [[nodiscard]] std::vector<Range> gaps(std::uint64_t size) const {
    std::vector<Range> missing;
    std::uint64_t at = 0;
    for (const auto& [start, end] : ends_) {
      if (start > at) missing.push_back({at, start - at});
      at = end;
    }
    if (at < size) missing.push_back({at, size - at});
    return missing;
  }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // It maps starts to ends. No two ranges touch.
};

}  // namespace npukit::store
