// Decimal numbers as the profiler and spreadsheets write them, read exactly.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace npukit::profile {

// A timestamp has 19 digits, which is more than a double holds.
using Nanoseconds = std::int64_t;
inline constexpr int kMicrosecondDigits = 3;
// The readers' limit on a start or a duration. It leaves room to add the two.
inline constexpr Nanoseconds kMaxTime = INT64_MAX / 2;

// `text` times 10^shift, rounded. `decimal_mark` is '.' or ','. The other, a space or an apostrophe
// may group digits in threes, and there may be an exponent. Nothing if the result would not fit.
std::optional<std::int64_t> parse_scaled(std::string_view text, int shift, char decimal_mark = '.');

// Where every row has one, since an optional is slow to pass on.
inline constexpr std::int64_t kNoNumber = -1;

// The same, quickly, for a number as the profiler writes it: up to 19 digits, of which up to 7
// follow a mark. kNoNumber for any other text.
std::int64_t parse_plain(std::string_view text, int shift, char decimal_mark);

// The decimal mark that `text` proves, or 0: "1,5" and "1.234,5" do, and "1,234" does not.
char proven_decimal_mark(std::string_view text);

// "12.345", exactly.
std::string as_microseconds(Nanoseconds time);

// "12.3 us", "4.56 ms", "7.89 s".
std::string format_time(double nanoseconds);

}  // namespace npukit::profile
