#include "base/duration.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/errors.h"
#include "base/text.h"

namespace npukit {
namespace {

constexpr std::string_view kDecimalCharacters = "0123456789.";

std::optional<double> milliseconds_in(std::string unit) {
  constexpr std::array<std::pair<std::string_view, double>, 7> kUnits = {{{"ms", 1},
                                                                          {"s", 1e3},
                                                                          {"sec", 1e3},
                                                                          {"m", 60e3},
                                                                          {"min", 60e3},
                                                                          {"h", 3600e3},
                                                                          {"d", 86400e3}}};
  unit = lower_case(unit);
  for (const auto& [name, milliseconds] : kUnits) {
    if (name == unit) return milliseconds;
  }
  return std::nullopt;
}

}  // namespace

// Not strtod, which obeys the locale and takes "inf" and "0x10".
std::optional<double> parse_decimal(std::string_view text) {
  const auto point = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(std::min(point + 1, text.size()));
  const auto digits =
      parse_integer<std::uint64_t>(fmt::format("{}{}", text.substr(0, point), fraction));
  if (!digits) return std::nullopt;
  return static_cast<double>(*digits) / std::pow(10.0, static_cast<double>(fraction.size()));
}

Result<std::chrono::milliseconds> parse_duration(std::string_view text) {
  std::string_view rest = trim(text);
  const bool has_units = rest.find_first_not_of(kDecimalCharacters) != std::string_view::npos;
  double total = 0;
  do {
    const std::string_view digits = rest.substr(0, rest.find_first_not_of(kDecimalCharacters));
    rest.remove_prefix(digits.size());
    const std::string_view name = rest.substr(0, rest.find_first_of(kDecimalCharacters));
    rest.remove_prefix(name.size());
    const auto number = parse_decimal(digits);
    const auto unit = milliseconds_in(has_units ? std::string(trim(name)) : "s");
    if (!number || !unit) {
      return fail(ErrorCode::InvalidArgument,
                  "'{}' is not a duration such as 500ms, 30s, 10m, 1h30m or 2d", text);
    }
    total += *number * *unit;
  } while (!rest.empty());
  if (total > static_cast<double>(kLongestDuration.count())) {
    return fail(ErrorCode::InvalidArgument, "'{}' is longer than 100 years", text);
  }
  // 0 often means never, so a short time must not become it.
  return std::chrono::milliseconds(std::max(std::llround(total), total > 0 ? 1LL : 0LL));
}

}  // namespace npukit
