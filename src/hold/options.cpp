#include "hold/options.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <utility>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "device/context_table.h"

namespace npukit {
namespace {

constexpr std::size_t kMaxLabelBytes = 200;
constexpr std::string_view kDecimalCharacters = "0123456789.";
constexpr std::chrono::milliseconds kLongest = std::chrono::years(100);

// Not strtod, which obeys the locale and takes "inf" and "0x10".
std::optional<double> parse_decimal(std::string_view text) {
  const auto point = std::min(text.find('.'), text.size());
  const std::string_view fraction = text.substr(std::min(point + 1, text.size()));
  const auto digits =
      parse_integer<std::uint64_t>(fmt::format("{}{}", text.substr(0, point), fraction));
  if (!digits) return std::nullopt;
  return static_cast<double>(*digits) / std::pow(10.0, static_cast<double>(fraction.size()));
}

std::optional<double> milliseconds_in(std::string unit) {
  constexpr std::array<std::pair<std::string_view, double>, 7> kUnits = {{{"ms", 1},
                                                                          {"s", 1e3},
                                                                          {"sec", 1e3},
                                                                          {"m", 60e3},
                                                                          {"min", 60e3},
                                                                          {"h", 3600e3},
                                                                          {"d", 86400e3}}};
  for (char& c : unit) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  for (const auto& [name, milliseconds] : kUnits) {
    if (name == unit) return milliseconds;
  }
  return std::nullopt;
}

Status check_amount(const HoldAmount& amount) {
  if (amount.kind == HoldAmount::Kind::Bytes && amount.bytes == 0) {
    return fail(ErrorCode::InvalidArgument, "the size must be above 0");
  }
  const bool is_share = amount.percent > 0 && amount.percent <= 100;
  if (amount.kind == HoldAmount::Kind::Percent && !is_share) {
    return fail(ErrorCode::InvalidArgument, "a percentage must be above 0 and at most 100, not {}",
                amount.percent);
  }
  return {};
}

Status check_device(int device) {
  if (device >= 0 && device < device::kMaxDevices) return {};
  return fail(ErrorCode::InvalidArgument, "there is no device {}: ids run from 0 to {} at most",
              device, device::kMaxDevices - 1);
}

}  // namespace

Result<HoldAmount> HoldAmount::parse(std::string_view text) {
  HoldAmount amount;
  if (const std::string_view trimmed = trim(text); trimmed.ends_with('%')) {
    const auto share = parse_decimal(trim(trimmed.substr(0, trimmed.size() - 1)));
    if (!share) {
      return fail(ErrorCode::InvalidArgument, "'{}' is not a percentage such as 90% or 12.5%",
                  text);
    }
    amount = percent_of_total(*share);
  } else {
    NPUKIT_ASSIGN(amount.bytes, parse_size(text));
  }
  NPUKIT_TRY(check_amount(amount));
  return amount;
}

Status hold::check(const HoldOptions& options) {
  NPUKIT_TRY(check_amount(options.amount));
  for (const int device : options.devices) NPUKIT_TRY(check_device(device));
  if (!options.runtime.empty()) NPUKIT_TRY(parse_runtime(options.runtime));
  if (options.chunk_bytes == 0)
    return fail(ErrorCode::InvalidArgument, "the chunk must be above 0");
  if (options.timeout && !options.wait) {
    return fail(ErrorCode::InvalidArgument, "a timeout limits waiting, so it needs wait");
  }
  if (options.timeout && (options.timeout->count() < 0 || *options.timeout > kLongest)) {
    return fail(ErrorCode::InvalidArgument, "the timeout must be between 0 and 100 years");
  }
  if (options.label.size() > kMaxLabelBytes) {
    return fail(ErrorCode::InvalidArgument, "a label has at most {} bytes", kMaxLabelBytes);
  }
  return {};
}

Result<std::vector<int>> hold::parse_devices(std::string_view text) {
  if (trim(text) == "all") return std::vector<int>{};
  CpuSet devices;
  for (const std::string_view item : split(text, ',')) {
    const CpuSet range = parse_cpu_list(trim(item)).value_or(CpuSet{});
    if (range.empty()) {
      devices.clear();
      break;
    }
    NPUKIT_TRY(check_device(*range.rbegin()));
    devices.insert(range.begin(), range.end());
  }
  if (devices.empty()) {
    return fail(ErrorCode::InvalidArgument, "'{}' is not a list of devices such as 0, 0,2 or 0-3",
                text);
  }
  return std::vector(devices.begin(), devices.end());
}

Result<std::string> hold::parse_runtime(const std::string& name) {
  if (name == "ascend" || name == "cuda" || name == "host") return name;
  return fail(ErrorCode::InvalidArgument, "the runtime '{}' is not ascend, cuda or host", name);
}

Result<std::chrono::milliseconds> hold::parse_duration(std::string_view text) {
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
  if (total > static_cast<double>(kLongest.count())) {
    return fail(ErrorCode::InvalidArgument, "'{}' is longer than 100 years", text);
  }
  return std::chrono::milliseconds(std::llround(total));
}

}  // namespace npukit
