// The simulated libmsprofiler.so. It enforces the order of the calls.
#include <dlfcn.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <list>
#include <map>
#include <mutex>
#include <vector>

#include "journal.h"

using namespace npukit::sim::prof;
using std::uint32_t;
using std::uint64_t;

namespace {

constexpr int kUninitialised = 100001, kRepeatInitialize = 100002, kInvalidFile = 100003;
constexpr int kAlreadyRunning = 100042, kNotRunning = 100043;
constexpr uint64_t kRanges = 0x80;

struct Config {
  std::vector<uint32_t> devices;
  uint64_t types;
};

struct Stamp {
  std::string name;
  uint64_t start_ns = 0;
};

std::mutex mutex;
std::string result_path;
std::list<Config> configs;
std::list<Stamp> stamps;
const Config* running = nullptr;
std::map<uint32_t, Stamp*> ranges;
thread_local std::vector<Stamp*> pushed;

bool runtime_is_initialised() {
  void* const runtime = dlopen("libascendcl.so", RTLD_NOW | RTLD_NOLOAD);
  if (runtime == nullptr) return false;
  return reinterpret_cast<int (*)(const char*)>(dlsym(runtime, "npukit_sim_calls"))("aclInit") > 0;
}

int end_range(const Stamp& stamp) {
  if (running == nullptr) return violation("a range ended after the stop");
  record(fmt::format("range\t{}\t{}\t{}", stamp.start_ns, wall_time_ns(), stamp.name));
  return 0;
}

}  // namespace

NPUKIT_SIM_CALL int aclprofInit(const char* path, std::size_t length) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__, path)) return kProfilingFailure;
  if (!runtime_is_initialised()) return kUninitialised;
  if (!setting("NPUKIT_SIM_PROF_LAUNCHER").empty()) return kAlreadyRunning;
  if (!result_path.empty()) return kRepeatInitialize;
  if (length != std::strlen(path)) return violation("the length is not the path's, in bytes");
  if (length == 0 || length > 4095) return kInvalidFile;
  result_path = path;
  return 0;
}

NPUKIT_SIM_CALL Config* aclprofCreateConfig(const uint32_t* devices, uint32_t count,
                                            uint32_t metrics, const void* events, uint64_t types) {
  const std::scoped_lock lock(mutex);
  const Config config{{devices, devices + count}, types};
  const std::string arguments = fmt::format("devices={} metrics={} types={:#x}",
                                            fmt::join(config.devices, ","), metrics, types);
  const std::string version = setting("NPUKIT_SIM_VERSION");
  const uint32_t last_metrics = version == "7.0" ? 6 : version == "8.1" ? 7 : 8;
  if (must_fail(__func__, arguments) || count == 0 || events != nullptr ||
      (metrics > last_metrics && metrics != 0xFF)) {
    return nullptr;
  }
  return &configs.emplace_back(config);
}

NPUKIT_SIM_CALL int aclprofStart(const Config* config) {
  static int profiles = 0;
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__)) return kProfilingFailure;
  if (result_path.empty()) return kNotRunning;
  if (running != nullptr) return kAlreadyRunning;
  const std::string count = setting("NPUKIT_SIM_DEVICES");
  for (const uint32_t device : config->devices) {
    if (device >= (count.empty() ? 2 : std::stoul(count))) return kInvalidParameter;
  }
  const std::string folder = fmt::format("{}/PROF_{:06}_{}_{}", result_path, ++profiles,
                                         wall_time_ns() / 1'000'000, getpid());
  std::filesystem::create_directories(folder + "/host");
  for (const uint32_t device : config->devices) {
    std::filesystem::create_directories(fmt::format("{}/device_{}", folder, device));
  }
  running = config;
  record_to(folder);
  return 0;
}

NPUKIT_SIM_CALL int aclprofStop(const Config* config) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__)) return kProfilingFailure;
  if (running == nullptr) return kNotRunning;
  if (config != running) return violation("stopped with another config");
  if (!stamps.empty()) violation("a stamp was not destroyed");
  running = nullptr;
  return 0;
}

NPUKIT_SIM_CALL int aclprofDestroyConfig(const Config* config) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__)) return kProfilingFailure;
  const auto removed = configs.remove_if([&](const Config& made) { return &made == config; });
  return removed == 1 ? 0 : violation("no such config");
}

NPUKIT_SIM_CALL int aclprofFinalize() {
  const std::scoped_lock lock(mutex);
  const bool was_initialised = !result_path.empty();
  result_path.clear();
  running = nullptr;
  record_to("");
  if (must_fail(__func__)) return kProfilingFailure;
  return was_initialised ? 0 : violation("finalised without aclprofInit");
}

NPUKIT_SIM_CALL Stamp* aclprofCreateStamp() {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__) || running == nullptr || (running->types & kRanges) == 0) return nullptr;
  return &stamps.emplace_back();
}

NPUKIT_SIM_CALL int aclprofSetStampTraceMessage(Stamp* stamp, const char* text, uint32_t length) {
  if (must_fail(__func__, text)) return kProfilingFailure;
  if (length != std::strlen(text) || length > 127) return violation("wrong message length");
  *stamp = {text, wall_time_ns()};
  return 0;
}

NPUKIT_SIM_CALL void aclprofDestroyStamp(Stamp* stamp) {
  const std::scoped_lock lock(mutex);
  must_fail(__func__);
  if (stamps.remove_if([&](const Stamp& made) { return &made == stamp; }) != 1) {
    violation("no such stamp");
  }
}

NPUKIT_SIM_CALL int aclprofRangeStart(Stamp* stamp, uint32_t* id) {
  static uint32_t last_id = 0;
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__)) return kProfilingFailure;
  ranges[*id = ++last_id] = stamp;
  return 0;
}

NPUKIT_SIM_CALL int aclprofRangeStop(uint32_t id) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__)) return kProfilingFailure;
  const auto range = ranges.extract(id);
  return range ? end_range(*range.mapped()) : violation("no such range");
}

NPUKIT_SIM_CALL int aclprofPush(Stamp* stamp) {
  if (must_fail(__func__)) return kProfilingFailure;
  pushed.push_back(stamp);
  return 0;
}

NPUKIT_SIM_CALL int aclprofPop() {
  const std::scoped_lock lock(mutex);
  if (pushed.empty()) return violation("this thread has pushed nothing");
  const Stamp* const stamp = pushed.back();
  pushed.pop_back();
  return must_fail(__func__) ? kProfilingFailure : end_range(*stamp);
}
