#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

namespace npukit {

// Sorts ids by their numbers. A pool's recovery sorts millions of them while every writer waits,
// and this takes a fraction of the time of std::sort.
inline void radix_sort(std::vector<std::pair<std::uint64_t, std::uint32_t>>& items) {
  constexpr int kDigitBits = 11;
  std::uint64_t varying = 0;
  for (const auto& item : items) varying |= item.first ^ items.front().first;
  std::vector<std::pair<std::uint64_t, std::uint32_t>> sorted(items.size());
  while (varying != 0) {
    const int shift = std::countr_zero(varying);
    const std::uint64_t mask = ((std::uint64_t{1} << kDigitBits) - 1) << shift;
    std::array<std::size_t, 1 << kDigitBits> places{};
    for (const auto& item : items) ++places[(item.first & mask) >> shift];
    std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
    for (const auto& item : items) sorted[places[(item.first & mask) >> shift]++] = item;
    items.swap(sorted);
    varying &= ~mask;
  }
}

}  // namespace npukit
