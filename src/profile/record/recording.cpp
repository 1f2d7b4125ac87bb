#include "profile/record/recording.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <utility>

#include "base/environment.h"
#include "base/log.h"
#include "device/ascend/api.h"
#include "profile/record/span_ranges.h"

namespace npukit::profile {
namespace {

using device::ascend::kRepeatInitialize;
using device::ascend::kSuccess;

constexpr Code kAlreadyRunning = 100042;
constexpr std::uint32_t kMayAge = 1;
constexpr std::size_t kMaxRangeNameBytes = 127;

// Cuts between UTF-8 characters.
std::string shortened(std::string_view name) {
  std::size_t size = std::min(name.size(), kMaxRangeNameBytes);
  while (size > 0 && size < name.size() && (name[size] & 0xC0) == 0x80) --size;
  return std::string(name.substr(0, size));
}

}  // namespace

void add_failure(Status& all, const Status& next) {
  if (all) {
    all = next;
  } else if (!next) {
    all.error().message += "; " + next.error().message;
  }
}

Status Recording::start(const SessionOptions& options) {
  Status started = set_up(options);
  if (!started) add_failure(started, stop());
  return started;
}

Status Recording::set_up(const SessionOptions& options) {
  // The runtime is shared with the application, so it is never finalised.
  if (const Code code = api_.acl_init(nullptr); code != kSuccess && code != kRepeatInitialize) {
    return Failure(Api::describe(api_.acl_init.name, code));
  }
  const std::string& path = options.path.native();
  const Code code = api_.init(path.c_str(), path.size());
  if (code == kAlreadyRunning || code == kRepeatInitialize) {
    return fail(ErrorCode::Busy,
                "{}: another session, torch_npu's profiler or msprof is recording this process",
                Api::describe(api_.init.name, code).message);
  }
  if (code != kSuccess) return Failure(Api::describe(api_.init.name, code));
  initialised_ = true;

  std::vector<std::uint32_t> devices = options.devices;
  config_ = api_.create_config(devices.data(), static_cast<std::uint32_t>(devices.size()),
                               options.metrics, nullptr, options.collect);
  if (config_ == nullptr) {
    return fail(ErrorCode::Device, "{} refused devices {} with metrics {} and data types {:#x}",
                api_.create_config.name, fmt::join(devices, ","),
                static_cast<std::uint32_t>(options.metrics), options.collect);
  }
  if (environment("ASCEND_RT_VISIBLE_DEVICES")) {
    log(LogLevel::Warning, "CANN does not support profiling with ASCEND_RT_VISIBLE_DEVICES set");
  }
  NPUKIT_TRY(api_.call(api_.start, config_));
  running_ = true;
  shows_spans_ = options.store_spans;
  if (shows_spans_) start_span_ranges(api_);
  return {};
}

Status Recording::stop() {
  Status all;
  if (std::exchange(shows_spans_, false)) stop_span_ranges();
  while (!stamps_.empty()) add_failure(all, end_range(stamps_.rbegin()->first));
  if (std::exchange(running_, false)) add_failure(all, api_.call(api_.stop, config_));
  if (void* const config = std::exchange(config_, nullptr)) {
    add_failure(all, api_.call(api_.destroy_config, config));
  }
  if (std::exchange(initialised_, false)) add_failure(all, api_.call(api_.finalize));
  return all;
}

Status Recording::report(const Kernel& kernel) const {
  if (!api_.hash || !api_.cycle_time || !api_.report_compact) {
    return fail(ErrorCode::Unsupported, "this CANN's libprofapi.so cannot name kernels");
  }
  const auto thread = static_cast<std::uint32_t>(syscall(SYS_gettid));
  const std::uint64_t begin = api_.cycle_time();
  const std::uint64_t name = api_.hash(kernel.name.data(), kernel.name.size());
  if (name == UINT64_MAX) return fail(ErrorCode::Device, "{} refused a name", api_.hash.name);
  const std::uint64_t end = api_.cycle_time();

  // The exporter pairs the two reports by thread and time.
  if (api_.report_api) {
    const ApiReport launch{.head = {.type = kLaunchReport, .thread = thread},
                           .begin_time = begin,
                           .end_time = end,
                           .item = name};
    NPUKIT_TRY(api_.call(api_.report_api, kMayAge, &launch));
  }
  const CompactInfo info{.head = {.type = kBasicInfoReport, .thread = thread},
                         .timestamp = end,
                         .node = {.op_name = name,
                                  .task_type = kernel.type,
                                  .op_type = name,
                                  .block_dim = kernel.block_dim}};
  return api_.call(api_.report_compact, kMayAge, &info, std::uint32_t{sizeof info});
}

Result<std::uint32_t> Recording::begin_range(std::string_view name) {
  if (!api_.has_ranges()) return fail(ErrorCode::Unsupported, "this CANN has no named ranges");
  void* const stamp = api_.create_stamp();
  if (stamp == nullptr) return fail(ErrorCode::Device, "{} failed", api_.create_stamp.name);
  const std::string text = shortened(name);
  std::uint32_t id = 0;
  Status begun =
      api_.call(api_.name_stamp, stamp, text.c_str(), static_cast<std::uint32_t>(text.size()));
  if (begun) begun = api_.call(api_.range_start, stamp, &id);
  if (!begun) {
    api_.destroy_stamp(stamp);
    return Failure(begun.error());
  }
  stamps_[id] = stamp;
  return id;
}

Status Recording::end_range(std::uint32_t id) {
  const auto open = stamps_.extract(id);
  if (!open) return {};
  Status ended = api_.call(api_.range_stop, id);
  api_.destroy_stamp(open.mapped());
  return ended;
}

}  // namespace npukit::profile
