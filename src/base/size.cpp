#include "base/size.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <ranges>

#include "base/errors.h"
#include "base/text.h"

namespace npukit {
namespace {

std::optional<std::uint64_t> unit_bytes(std::string_view text) {
  const std::string unit = lower_case(text);
  if (unit.empty() || unit == "b") return 1;
  const auto power = std::string_view("kmgtp").find(unit.front());
  const std::string_view rest = std::string_view(unit).substr(1);
  if (power == std::string_view::npos || !(rest.empty() || rest == "b" || rest == "ib")) {
    return std::nullopt;
  }
  return std::uint64_t{1} << (10 * (power + 1));
}

}  // namespace

Result<std::uint64_t> parse_size(std::string_view text) {
  const std::string_view trimmed = trim(text);
  const std::string_view number = trimmed.substr(0, trimmed.find_first_not_of("0123456789."));
  const auto unit = unit_bytes(trim(trimmed.substr(number.size())));
  const auto points = static_cast<std::size_t>(std::ranges::count(number, '.'));
  if (!unit || points > 1 || number.size() == points) {
    return fail(ErrorCode::InvalidArgument,
                "'{}' is not a size: write a number and a unit, such as 4096, 512M or 2.5GiB",
                text);
  }

  // Exact arithmetic: a double would lose bytes above 2^53, and strtod obeys the locale.
  const std::string_view whole = number.substr(0, number.find('.'));
  const std::string_view fraction = number.substr(std::min(whole.size() + 1, number.size()));
  std::uint64_t fraction_bytes = 0;
  for (const char digit : fraction | std::views::reverse) {
    fraction_bytes = (fraction_bytes + static_cast<std::uint64_t>(digit - '0') * *unit) / 10;
  }
  const auto units = whole.empty() ? 0 : parse_integer<std::uint64_t>(whole);
  if (!units || *units >= (std::uint64_t{1} << 63) / *unit) {
    return fail(ErrorCode::InvalidArgument, "the size '{}' is too large", text);
  }
  if (*units == 0 && fraction_bytes == 0 && fraction.find_first_not_of('0') != std::string::npos) {
    return fail(ErrorCode::InvalidArgument, "the size '{}' is less than a byte: give a unit", text);
  }
  return *units * *unit + fraction_bytes;
}

std::string format_size(std::uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  auto value = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  const double tenths = std::round(value * 10);
  return fmt::format("{:.{}f} {}", tenths / 10, std::fmod(tenths, 10) == 0 ? 0 : 1, kUnits[unit]);
}

}  // namespace npukit
