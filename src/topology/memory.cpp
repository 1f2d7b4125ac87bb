#include "topology/memory.h"

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "topology/cgroup.h"

namespace npukit::topology {
namespace {

constexpr std::uint64_t kMarginBytes = 32 * kMiB;

struct CgroupVersion {
  std::string_view controller;  // As cgroup_folders takes it.
  const char* limit_file;
  const char* usage_file;
  std::array<std::string_view, 2> cache_fields;
};

constexpr std::array kCgroupVersions = {
    CgroupVersion{"memory",
                  "/memory.limit_in_bytes",
                  "/memory.usage_in_bytes",
                  {"total_inactive_file ", "total_active_file "}},
    CgroupVersion{"", "/memory.max", "/memory.current", {"inactive_file ", "active_file "}},
};

std::optional<std::uint64_t> number_in(std::string_view text, std::string_view field) {
  const std::string_view value = field_of(text, field).value_or("");
  return parse_integer<std::uint64_t>(value.substr(0, value.find(' ')));
}

std::optional<std::uint64_t> read_number(const std::string& path) {
  return parse_integer<std::uint64_t>(trim(read_file(path).value_or("")));
}

void apply_limit(const std::string& folder, const CgroupVersion& version, AvailableMemory& least) {
  const auto limit = read_number(folder + version.limit_file);
  if (!limit || *limit >= std::uint64_t{1} << 62) return;
  std::uint64_t used = read_number(folder + version.usage_file).value_or(0);
  const std::string stat = read_file(folder + "/memory.stat").value_or("");
  for (const std::string_view field : version.cache_fields) {
    used -= std::min(used, number_in(stat, field).value_or(0));
  }
  const std::uint64_t free_bytes = *limit - std::min(*limit, used);
  if (free_bytes < least.bytes)
    least = {free_bytes, fmt::format("the cgroup's limit of {}", format_size(*limit))};
}

}  // namespace

AvailableMemory available_memory(const std::string& root) {
  AvailableMemory least;
  const std::string meminfo = read_file(root + "/proc/meminfo").value_or("");
  if (const auto kib = number_in(meminfo, "MemAvailable:")) least = {*kib * kKiB, "the host"};

  for (const CgroupVersion& version : kCgroupVersions) {
    for (const std::string& folder : cgroup_folders(version.controller, "self", root)) {
      apply_limit(folder, version, least);
    }
  }
  return least;
}

Status require_memory(std::uint64_t bytes, const std::string& root) {
  const AvailableMemory available = available_memory(root);
  // Page tables take up to 1/512 more.
  if (bytes + bytes / 512 + kMarginBytes <= available.bytes) return {};
  return fail(ErrorCode::OutOfMemory,
              "not enough free memory: {} are needed, and {} to spare, but {} leaves {}",
              format_size(bytes), format_size(kMarginBytes), available.limited_by,
              format_size(available.bytes));
}

std::uint64_t reserved_huge_page_size(const std::string& root) {
  const std::string meminfo = read_file(root + "/proc/meminfo").value_or("");
  if (number_in(meminfo, "HugePages_Free:").value_or(0) == 0) return 0;
  return number_in(meminfo, "Hugepagesize:").value_or(0) * kKiB;
}

}  // namespace npukit::topology
