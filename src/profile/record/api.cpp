#include "profile/record/api.h"

#include <algorithm>

#include "device/ascend/installation.h"
#include "profile/record/toolkit.h"

namespace npukit::profile {
namespace {

constexpr auto kCodeNames = std::to_array<CodeName>({
    {0, "ACL_SUCCESS"},
    {100000, "ACL_ERROR_INVALID_PARAM"},
    {100001, "ACL_ERROR_UNINITIALIZE"},
    {100002, "ACL_ERROR_REPEAT_INITIALIZE"},
    {100003, "ACL_ERROR_INVALID_FILE"},
    {100004, "ACL_ERROR_WRITE_FILE"},
    {100010, "ACL_ERROR_INVALID_PROFILING_CONFIG"},
    {100037, "ACL_ERROR_REPEAT_FINALIZE"},
    {100042, "ACL_ERROR_PROF_ALREADY_RUN"},
    {100043, "ACL_ERROR_PROF_NOT_RUN"},
    {107000, "ACL_ERROR_RT_PARAM_INVALID"},
    {107001, "ACL_ERROR_RT_INVALID_DEVICEID"},
    {107002, "ACL_ERROR_RT_CONTEXT_NULL"},
    {107003, "ACL_ERROR_RT_STREAM_CONTEXT"},
    {107030, "ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT"},
    {148046, "ACL_ERROR_PROF_REPEAT_SUBSCRIBE"},
    {148047, "ACL_ERROR_PROF_API_CONFLICT"},
    {200000, "ACL_ERROR_BAD_ALLOC"},
    {200001, "ACL_ERROR_API_NOT_SUPPORT"},
    {200002, "ACL_ERROR_INVALID_DEVICE"},
    {200006, "ACL_ERROR_FEATURE_UNSUPPORTED"},
    {200007, "ACL_ERROR_PROF_MODULES_UNSUPPORTED"},
    {207000, "ACL_ERROR_RT_FEATURE_NOT_SUPPORT"},
    {207001, "ACL_ERROR_RT_MEMORY_ALLOCATION"},
    {207004, "ACL_ERROR_RT_NO_DEVICE"},
    {300000, "ACL_ERROR_STORAGE_OVER_LIMIT"},
    {500000, "ACL_ERROR_INTERNAL_ERROR"},
    {500001, "ACL_ERROR_FAILURE"},
    {500002, "ACL_ERROR_GE_FAILURE"},
    {500003, "ACL_ERROR_RT_FAILURE"},
    {500004, "ACL_ERROR_DRV_FAILURE"},
    {500005, "ACL_ERROR_PROFILING_FAILURE"},
    {507033, "ACL_ERROR_RT_DEV_SETUP_ERROR"},
    {507046, "ACL_ERROR_RT_STREAM_SYNC_TIMEOUT"},
    {507899, "ACL_ERROR_RT_DRV_INTERNAL_ERROR"},
});

}  // namespace

std::span<const CodeName> code_names() { return kCodeNames; }

Error Api::describe(const char* call, Code code) {
  std::string message = fmt::format("{} failed with error {}", call, code);
  const auto* const known = std::ranges::find(kCodeNames, code, &CodeName::code);
  if (known != kCodeNames.end()) message += fmt::format(" ({})", known->name);
  return {ErrorCode::Device, std::move(message)};
}

Result<Api> Api::load() {
  Api api;
  NPUKIT_ASSIGN(const device::Library acl, device::ascend::load_library());
  NPUKIT_TRY(acl.bind(api.acl_init));

  NPUKIT_ASSIGN(const std::filesystem::path folder, library_folder());
  auto folders = device::ascend::driver_folders();
  folders.insert(folders.begin(), folder);
  const auto profiler = device::Library::load(folder / "libmsprofiler.so", folders);
  if (!profiler) {
    return fail(ErrorCode::Device, "{}; install the CANN toolkit, and source its set_env.sh",
                profiler.error().message);
  }
  NPUKIT_TRY(profiler->bind(api.init, api.create_config, api.start, api.stop, api.destroy_config,
                            api.finalize));
  profiler->bind_optional(api.create_stamp, api.name_stamp, api.destroy_stamp, api.range_start,
                          api.range_stop, api.push, api.pop);

  if (const auto reports = device::Library::load(folder / "libprofapi.so", folders)) {
    reports->bind_optional(api.hash, api.cycle_time, api.report_compact, api.report_api);
    if (!api.hash) {
      api.hash.name = "MsprofStr2Id";
      reports->bind_optional(api.hash);
    }
  }
  return api;
}

}  // namespace npukit::profile
