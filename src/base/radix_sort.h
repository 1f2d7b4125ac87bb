#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace npukit {

namespace detail {

inline constexpr int kDigitBits = 8;
inline constexpr std::uint64_t kDigitMask = (1 << kDigitBits) - 1;

// Copies the items in the order of one digit, and returns where each of its values ends.
template <typename Item, typename KeyOf>
auto sort_by_digit(std::span<Item> from, std::span<Item> to, int shift, KeyOf key_of) {
  std::array<std::size_t, kDigitMask + 1> places{};
  const auto digit = [&](const Item& item) {
    return std::uint64_t{key_of(item)} >> shift & kDigitMask;
  };
  for (const Item& item : from) ++places[digit(item)];
  std::exclusive_scan(places.begin(), places.end(), places.begin(), std::size_t{0});
  for (const Item& item : from) to[places[digit(item)]++] = item;
  return places;
}

// The result is in `items` if `stays`, and otherwise in `spare`.
template <typename Item, typename KeyOf>
// NOLINTNEXTLINE(misc-no-recursion): each level takes a digit off the keys.
void radix_sort(std::span<Item> items, std::span<Item> spare, bool stays, KeyOf key_of) {
  constexpr std::size_t kCachedBytes = std::size_t{256} << 10;
  std::uint64_t varying = 0;
  for (const Item& item : items) varying |= key_of(item) ^ key_of(items.front());
  // The highest digit cuts them into parts, until each part's passes stay in the cache.
  if (items.size_bytes() > kCachedBytes && varying > kDigitMask) {
    const int shift = 64 - std::countl_zero(varying) - kDigitBits;
    for (std::size_t start = 0;
         const std::size_t end : sort_by_digit(items, spare, shift, key_of)) {
      const std::size_t count = end - start;
      radix_sort(spare.subspan(start, count), items.subspan(start, count), !stays, key_of);
      start = end;
    }
    return;
  }
  for (; varying != 0; stays = !stays) {
    const int shift = std::countr_zero(varying);
    sort_by_digit(items, spare, shift, key_of);
    std::swap(items, spare);
    varying &= ~(kDigitMask << shift);
  }
  if (!stays) std::ranges::copy(items, spare.begin());
}

}  // namespace detail

// Sorts by an unsigned key, and keeps the order of equal items. A pool's recovery sorts millions of
// items while every writer waits, and this takes a fraction of the time of std::sort.
template <typename Item, typename KeyOf>
void radix_sort(std::vector<Item>& items, KeyOf key_of) {
  std::vector<Item> spare(items.size());
  detail::radix_sort(std::span(items), std::span(spare), true, key_of);
}

}  // namespace npukit
