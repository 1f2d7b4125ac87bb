#include "hold/options.h"

#include <algorithm>

#include "base/cpu_set.h"
#include "base/duration.h"
#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "device/context_table.h"

namespace npukit {
namespace {

constexpr std::size_t kMaxLabelBytes = 200;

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
  for (const int id : options.devices) NPUKIT_TRY(device::check_device_id(id));
  if (options.count < 0 || options.count > device::kMaxDevices)
    return fail(ErrorCode::InvalidArgument, "the count must be from 1 to {}", device::kMaxDevices);
  if (const CpuSet named(options.devices.begin(), options.devices.end());
      !named.empty() && options.count > std::ssize(named)) {
    return fail(ErrorCode::InvalidArgument, "the count is {}, but the list of devices has only {}",
                options.count, named.size());
  }
  if (!options.runtime.empty()) NPUKIT_TRY(parse_runtime(options.runtime));
  if (options.chunk_bytes == 0)
    return fail(ErrorCode::InvalidArgument, "the chunk must be above 0");
  if (options.timeout && !options.wait) {
    return fail(ErrorCode::InvalidArgument, "a timeout limits waiting, so it needs wait");
  }
  if (options.timeout && (options.timeout->count() < 0 || *options.timeout > kLongestDuration)) {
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
    NPUKIT_TRY(device::check_device_id(*range.rbegin()));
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

}  // namespace npukit
