// The part of the CUDA driver API that we call, declared here so that the build needs no toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "device/checked_calls.h"

namespace npukit::device::cuda {

inline constexpr std::string_view kLibraryName = "libcuda.so";

using Code = std::int32_t;
inline constexpr Code kSuccess = 0;
inline constexpr Code kNotInitialized = 3;

// NOT_SUPPORTED, or CALL_REQUIRES_NEWER_DRIVER.
constexpr bool is_unsupported(Code code) { return code == 801 || code == 36; }

using Address = unsigned long long;

enum class PointerAttribute : std::uint32_t { MemoryType = 2, DeviceOrdinal = 9 };
enum class CaptureMode : std::uint32_t { Relaxed = 2 };
enum class SourceOrder : std::uint32_t { Stream = 1 };
inline constexpr unsigned kMemoryTypeDevice = 2;
inline constexpr unsigned kHostPortable = 1;       // Pinned for every context.
inline constexpr unsigned kStreamNonBlocking = 1;  // Independent of the default stream.

struct BatchAttributes {
  struct Location {
    std::uint32_t type = 0;
    std::int32_t id = 0;
  };
  SourceOrder source_order = SourceOrder::Stream;
  Location from_hint;
  Location to_hint;
  std::uint32_t flags = 0;
};
static_assert(sizeof(BatchAttributes) == 24);

struct Api : CheckedCalls<Api> {
  using Size = std::size_t;

  static Result<Api> bind(const Library& library);

  // Names the call and the code.
  [[nodiscard]] Error describe(const char* call, Code code) const;

  Symbol<Code(unsigned)> init{"cuInit"};
  Symbol<Code(Code, const char**)> error_string{"cuGetErrorString"};
  Symbol<Code(int*)> driver_version{"cuDriverGetVersion"};
  Symbol<Code(char*, int, int)> device_name{"cuDeviceGetName"};
  Symbol<Code(int*)> device_count{"cuDeviceGetCount"};
  Symbol<Code(int*, int)> device_get{"cuDeviceGet"};
  Symbol<Code(char*, int, int)> pci_bus_id{"cuDeviceGetPCIBusId"};
  Symbol<Code(void**, int)> retain_context{"cuDevicePrimaryCtxRetain"};
  Symbol<Code(int)> release_context{"cuDevicePrimaryCtxRelease_v2"};
  Symbol<Code(void*)> push_context{"cuCtxPushCurrent_v2"};
  Symbol<Code(void**)> pop_context{"cuCtxPopCurrent_v2"};
  Symbol<Code(CaptureMode*)> exchange_capture_mode{"cuThreadExchangeStreamCaptureMode"};
  Symbol<Code(unsigned, PointerAttribute*, void**, Address)> pointer_attributes{
      "cuPointerGetAttributes"};
  Symbol<Code(Size*, Size*)> mem_info{"cuMemGetInfo_v2"};
  Symbol<Code(Address*, Size)> mem_alloc{"cuMemAlloc_v2"};
  Symbol<Code(Address)> mem_free{"cuMemFree_v2"};
  Symbol<Code(void**, Size, unsigned)> host_alloc{"cuMemHostAlloc"};
  Symbol<Code(void*)> host_free{"cuMemFreeHost"};
  Symbol<Code(void*, Size, unsigned)> host_register{"cuMemHostRegister_v2"};
  Symbol<Code(void*)> host_unregister{"cuMemHostUnregister"};
  Symbol<Code(void**, unsigned)> create_stream{"cuStreamCreate"};
  Symbol<Code(void*)> synchronize_stream{"cuStreamSynchronize"};
  Symbol<Code(void*)> destroy_stream{"cuStreamDestroy_v2"};
  Symbol<Code(Address, Address, Size, void*)> memcpy_async{"cuMemcpyAsync"};

  std::vector<OptionalCall> optional_calls;
  // CUDA 12.8 added the first. CUDA 13 added the second, which drops the index of the failed copy.
  Symbol<Code(Address*, Address*, Size*, Size, BatchAttributes*, Size*, Size, Size*, void*)>
      memcpy_batch{"cuMemcpyBatchAsync"};
  Symbol<Code(Address*, Address*, Size*, Size, BatchAttributes*, Size*, Size, void*)>
      memcpy_batch_v2{"cuMemcpyBatchAsync_v2"};
};

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }

}  // namespace npukit::device::cuda
