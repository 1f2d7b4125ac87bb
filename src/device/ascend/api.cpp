#include "device/ascend/api.h"

#include "base/text.h"

namespace npukit::device::ascend {
namespace {

constexpr Code kBadAlloc = 200000;
constexpr Code kMemoryAllocation = 207001;

std::string_view meaning_of(Code code) {
  if (is_unsupported(code)) return " (not supported)";
  switch (code) {
    case 100000:
    case 107000:
      return " (invalid parameter)";
    case 100001:
      return " (the runtime is not initialised)";
    case 107001:
      return " (no such device)";
    case kContextNull:
      return " (no context)";
    case 107030:
      return " (not allowed while a graph is captured)";
    case kBadAlloc:
    case kMemoryAllocation:
      return " (out of memory)";
    case 207004:
      return " (no device is visible)";
    case 507033:
      return " (the device could not be set up)";
    case 507046:
      return " (timed out)";
    case 507899:
      return " (driver error)";
    default:
      return "";
  }
}

}  // namespace

Result<Api> Api::bind(const Library& library) {
  Api api;
  NPUKIT_TRY(library.bind(api.init, api.finalize, api.get_device_count, api.get_device,
                          api.set_device, api.reset_device, api.get_current_context,
                          api.set_current_context, api.malloc, api.free, api.get_mem_info,
                          api.malloc_host, api.free_host, api.create_stream, api.synchronize_stream,
                          api.destroy_stream, api.memcpy_async));
  api.optional_calls =
      library.probe(api.recent_error, api.soc_name, api.finalize_reference, api.abort_stream,
                    api.pointer_attributes, api.host_register, api.host_register_v2,
                    api.host_unregister, api.exchange_capture_mode, api.memcpy_batch);
  return api;
}

Error Api::describe(const char* call, Code code) const {
  std::string message = fmt::format("{} failed with error {}{}", call, code, meaning_of(code));
  if (const char* const report = recent_error ? recent_error() : nullptr) {
    // A traceback follows the first line.
    const auto lines = split(report, '\n');
    if (!lines.empty()) message += fmt::format(": {}", trim(lines.front()));
  }
  const bool out_of_memory = code == kBadAlloc || code == kMemoryAllocation;
  return {out_of_memory ? ErrorCode::OutOfMemory : ErrorCode::Device, std::move(message)};
}

}  // namespace npukit::device::ascend
