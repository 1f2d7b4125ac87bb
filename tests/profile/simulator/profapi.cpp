// The simulated libprofapi.so. It reads reports by offset, so that a slip in the production structs
// is not repeated.
#include <fmt/core.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <ctime>
#include <map>
#include <mutex>
#include <utility>

#include "journal.h"

using namespace npukit::sim::prof;
using std::uint32_t;
using std::uint64_t;

namespace {

std::mutex mutex;
std::map<uint64_t, std::string> names;
thread_local std::pair<uint64_t, uint64_t> last_launch;  // Its item and its end.

template <typename T>
T at(const void* report, std::size_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(report) + offset, sizeof value);
  return value;
}

std::string name_of(uint64_t hash) {
  const std::scoped_lock lock(mutex);
  return names.contains(hash) ? names[hash] : "";
}

int check_head(const void* report, uint32_t aging, uint32_t type) {
  if (!recording()) return violation("a report came while nothing was recorded");
  if (aging != 1) return violation("aging is not 1");
  if (at<std::uint16_t>(report, 0) != 0x5A5A) return violation("wrong magic number");
  if (at<std::uint16_t>(report, 2) != 10000) return violation("wrong level");
  if (at<uint32_t>(report, 4) != type) return violation("wrong report type");
  if (at<uint32_t>(report, 8) != syscall(SYS_gettid)) return violation("wrong thread id");
  return 0;
}

}  // namespace

NPUKIT_SIM_CALL uint64_t MsprofSysCycleTime() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_RAW, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

NPUKIT_SIM_CALL uint64_t MsprofGetHashId(const char* text, std::size_t size) {
  if (must_fail(__func__) || text == nullptr || size == 0) return UINT64_MAX;
  const std::string name(text, size);
  const std::scoped_lock lock(mutex);
  return names.emplace(std::hash<std::string>()(name), name).first->first;
}

NPUKIT_SIM_CALL int MsprofReportApi(uint32_t aging, const void* report) {
  const auto begin = at<uint64_t>(report, 16);
  const auto end = at<uint64_t>(report, 24);
  const auto item = at<uint64_t>(report, 32);
  if (must_fail(__func__, "item=" + name_of(item))) return kProfilingFailure;
  if (const int code = check_head(report, aging, 5)) return code;
  if (at<uint32_t>(report, 12) != 0) return violation("the reserved field is not 0");
  if (begin == 0 || begin > end || end > MsprofSysCycleTime()) return violation("wrong times");
  last_launch = {item, end};
  return 0;
}

NPUKIT_SIM_CALL int MsprofReportCompactInfo(uint32_t aging, const void* report, uint32_t size) {
  if (size != 64) return violation("a compact report is not 64 bytes");
  const auto hash = at<uint64_t>(report, 24);
  const auto task_type = at<uint32_t>(report, 32);
  const std::string op_type = name_of(at<uint64_t>(report, 36));
  const auto block_dim = at<uint32_t>(report, 44);
  if (must_fail(__func__,
                fmt::format("name={} task_type={} op_type={} block_dim={} flag={}", name_of(hash),
                            task_type, op_type, block_dim, at<uint32_t>(report, 48)))) {
    return kProfilingFailure;
  }
  if (const int code = check_head(report, aging, 0)) return code;
  if (at<uint32_t>(report, 12) != 28) return violation("wrong data length");
  if (last_launch != std::pair(hash, at<uint64_t>(report, 16))) {
    return violation("no launch report has this name and time");
  }
  record(fmt::format("kernel\t{}\t{}\t{}\t{}\t{}", wall_time_ns(), task_type, block_dim, op_type,
                     name_of(hash)));
  return 0;
}
