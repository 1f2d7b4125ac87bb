#include "device/cuda/api.h"

namespace npukit::device::cuda {

Result<Api> Api::bind(const Library& library) {
  Api api;
  NPUKIT_TRY(library.bind(api.init, api.error_string, api.driver_version, api.device_name,
                          api.device_count, api.device_get, api.pci_bus_id, api.retain_context,
                          api.release_context, api.push_context, api.pop_context,
                          api.exchange_capture_mode, api.pointer_attributes, api.mem_info,
                          api.mem_alloc, api.mem_free, api.host_alloc, api.host_free,
                          api.host_register, api.host_unregister, api.create_stream,
                          api.synchronize_stream, api.destroy_stream, api.memcpy_async));
  api.optional_calls = library.probe(api.memcpy_batch, api.memcpy_batch_v2);
  return api;
}

Error Api::describe(const char* call, Code code) const {
  constexpr Code kOutOfMemory = 2;
  std::string message = fmt::format("{} failed with error {}", call, code);
  if (const char* words = nullptr; error_string(code, &words) == kSuccess && words != nullptr) {
    message += fmt::format(" ({})", words);
  }
  return {code == kOutOfMemory ? ErrorCode::OutOfMemory : ErrorCode::Device, std::move(message)};
}

}  // namespace npukit::device::cuda
