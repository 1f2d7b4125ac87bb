#include "profile/read/numbers.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/text.h"

namespace npukit::profile {
namespace {

constexpr int kMaxDigits = 19;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Spreadsheets keep long numbers as text with ="..." or a leading apostrophe.
std::string_view unwrapped(std::string_view text) {
  if (text.size() > 2 && text.starts_with("=\"") && text.ends_with('"')) {
    return trim(text.substr(2, text.size() - 3));
  }
  return text.substr(text.starts_with('\'') || text.starts_with('+') ? 1 : 0);
}

// The length of the separator that `text` begins with, if exactly three digits follow it.
std::size_t group_separator(std::string_view text, char decimal_mark) {
  // Also the no-break spaces and the typographic apostrophe.
  const std::array<std::string_view, 6> separators{
      decimal_mark == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2019"};
  for (const std::string_view separator : separators) {
    if (!text.starts_with(separator)) continue;
    const std::string_view rest = text.substr(separator.size());
    if (std::ranges::find_if_not(rest, is_digit) - rest.begin() == 3) return separator.size();
  }
  return 0;
}

std::optional<std::int64_t> scale(std::uint64_t digits, int shift) {
  for (; shift > 0; --shift) {
    if (__builtin_mul_overflow(digits, 10U, &digits)) return std::nullopt;
  }
  for (; shift < 0; ++shift) digits = (digits + (shift == -1 ? 5 : 0)) / 10;
  if (digits > INT64_MAX) return std::nullopt;
  return digits;
}

// The number that eight digits make, given their values, with the first in the lowest byte.
std::uint64_t join_digits(std::uint64_t word) {
  word = (word * (10 << 8 | 1) >> 8) & 0x00FF00FF00FF00FF;
  word = (word * (100 << 16 | 1) >> 16) & 0x0000FFFF0000FFFF;
  return word * (10'000ULL << 32 | 1) >> 32;
}

constexpr std::size_t kWordBytes = 8;
constexpr std::uint64_t kEachByte = 0x0101010101010101;

// One to eight characters as the values of digits, the last in the highest byte, after zeros.
std::uint64_t digit_word(std::string_view text) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t word = 0;
  if (text.size() == sizeof word) {
    std::memcpy(&word, &text[0], sizeof word);
  } else if (text.size() >= 4) {
    // Two halves that may overlap read any such length without a branch.
    std::uint32_t first = 0;
    std::uint32_t last = 0;
    std::memcpy(&first, &text[0], sizeof first);
    std::memcpy(&last, &text[text.size() - 4], sizeof last);
    word = first | std::uint64_t{last} << 8 * (text.size() - 4);
  } else {
    for (std::size_t i = 0; i < text.size(); ++i) {
      word |= std::uint64_t{static_cast<unsigned char>(text[i])} << 8 * i;
    }
  }
  return (word ^ '0' * kEachByte) << 8 * (kWordBytes - text.size());
}

// Has bits in each byte that is over 9, and in none below the lowest such.
std::uint64_t non_digits(std::uint64_t word) {
  return (word | (word + 6 * kEachByte)) & 0xF0 * kEachByte;
}

}  // namespace

// The number of digits varies from row to row, so a loop over them would be mispredicted.
[[gnu::flatten]] std::int64_t parse_plain(std::string_view text, int shift, char decimal_mark) {
  if (text.empty() || !is_digit(text.front())) return kNoNumber;
  std::size_t count = text.size();
  std::uint64_t digits = 0;
  std::uint64_t strays = 0;
  const auto take = [&](std::size_t size) {
    const std::uint64_t part = digit_word({&text[0], size});
    strays |= non_digits(part);
    digits = digits * 100'000'000 + join_digits(part);
    text.remove_prefix(size);
  };
  if (count > kWordBytes && count % kWordBytes != 0) take(count % kWordBytes);
  while (text.size() > kWordBytes) take(kWordBytes);
  std::uint64_t word = digit_word(text);
  digits *= 10'000'000;
  if (const std::uint64_t marks = non_digits(word); marks == 0) {
    digits *= 10;
  } else {
    // The digits before the mark move up into its place.
    const int bit = std::countr_zero(marks) & ~7;
    strays |= (word >> bit & 0xFF) ^ static_cast<std::uint64_t>(decimal_mark ^ '0');
    const std::uint64_t before = (std::uint64_t{1} << bit) - 1;
    word = (word & before) << 8 | (word & ~before << 8);
    strays |= non_digits(word);
    shift -= 7 - bit / 8;
    --count;
  }
  if (strays != 0 || count > kMaxDigits) return kNoNumber;
  return scale(digits + join_digits(word), shift).value_or(kNoNumber);
}

// Kept out of the flattened loop over rows.
[[gnu::noinline]] std::optional<std::int64_t> parse_scaled(std::string_view text, int shift,
                                                           char decimal_mark) {
  if (!text.empty() && !is_digit(text.front())) text = unwrapped(text);
  const bool negative = text.starts_with('-');
  std::uint64_t digits = 0;
  int significant = 0;
  bool any_digit = false;
  bool in_fraction = false;
  std::size_t at = negative ? 1 : 0;
  while (at < text.size() && text[at] != 'e' && text[at] != 'E') {
    if (is_digit(text[at])) {
      any_digit = true;
      if (significant < kMaxDigits) {
        digits = digits * 10 + (text[at] - '0');
        significant += digits != 0 ? 1 : 0;
        shift -= in_fraction ? 1 : 0;
      } else if (!in_fraction) {
        ++shift;
      }
      ++at;
    } else if (text[at] == decimal_mark && !in_fraction) {
      in_fraction = true;
      ++at;
    } else {
      const std::size_t separator = group_separator(text.substr(at), decimal_mark);
      if (separator == 0 || in_fraction || digits == 0) return std::nullopt;
      at += separator;
    }
  }
  if (!any_digit) return std::nullopt;
  if (at < text.size()) {
    const auto exponent = parse_integer<std::int8_t>(unwrapped(text.substr(at + 1)));
    if (!exponent) return std::nullopt;
    shift += *exponent;
  }
  const auto value = scale(digits, shift);
  return value && negative ? std::optional(-*value) : value;
}

char proven_decimal_mark(std::string_view text) {
  text = unwrapped(text);
  if (text.find_first_of(".,") == std::string_view::npos) return 0;
  const bool as_point = parse_scaled(text, 0, '.').has_value();
  const bool as_comma = parse_scaled(text, 0, ',').has_value();
  if (as_point != as_comma) return as_point ? '.' : ',';
  // Both readings parse, so there is one mark. No group has more than three digits before it.
  const std::size_t mark = text.find_first_of(".,");
  return as_point && (mark > 3 || text.size() - mark != 4) ? text[mark] : '\0';
}

std::string as_microseconds(Nanoseconds time) {
  return fmt::format("{}{}.{:03}", time < 0 ? "-" : "", std::abs(time / 1000),
                     std::abs(time % 1000));
}

std::string format_time(double nanoseconds) {
  const double size = std::abs(nanoseconds);
  if (size >= 1e9) return fmt::format("{:.2f} s", nanoseconds / 1e9);
  if (size >= 1e6) return fmt::format("{:.2f} ms", nanoseconds / 1e6);
  return fmt::format("{:.2f} us", nanoseconds / 1e3);
}

}  // namespace npukit::profile
