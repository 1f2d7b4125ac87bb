// The part of AscendCL that we call, declared here so that the build needs no CANN.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "device/checked_calls.h"

namespace npukit::device::ascend {

using Code = std::int32_t;
inline constexpr Code kSuccess = 0;
inline constexpr Code kRepeatInitialize = 100002;
inline constexpr Code kContextNull = 107002;

// A call that is present may still answer that this chip or driver cannot do it.
constexpr bool is_unsupported(Code code) { return code == 207000 || code == 200006; }

enum class MallocPolicy : std::uint32_t { HugeFirst = 0 };
enum class MemAttr : std::uint32_t { Hbm = 1 };
enum class MemcpyKind : std::uint32_t { HostToDevice = 1, DeviceToHost = 2 };
enum class RegisterType : std::uint32_t { Mapped = 0 };
enum class CaptureMode : std::uint32_t { Relaxed = 2 };
enum class LocationType : std::uint32_t { Host = 0, Device = 1 };
inline constexpr std::uint32_t kRegisterMapped = 0x2;
inline constexpr std::uint32_t kRegisterPinned = 0x10000000;

struct Location {
  std::uint32_t id = 0;
  LocationType type = LocationType::Host;
};

struct PointerAttributes {
  Location location;
  std::uint32_t page_size = 0;
  std::array<std::uint32_t, 4> reserved{};
};
static_assert(sizeof(PointerAttributes) == 28);

struct BatchAttributes {
  Location to;
  Location from;
  std::array<std::uint8_t, 16> reserved{};
};
static_assert(sizeof(BatchAttributes) == 32 && offsetof(BatchAttributes, from) == 8);

struct Api : CheckedCalls<Api> {
  using Size = std::size_t;

  static Result<Api> bind(const Library& library);

  // Names the call and the code, and adds the runtime's own words.
  [[nodiscard]] Error describe(const char* call, Code code) const;

  Symbol<Code(const char*)> init{"aclInit"};
  Symbol<Code()> finalize{"aclFinalize"};
  Symbol<Code(std::uint32_t*)> get_device_count{"aclrtGetDeviceCount"};
  Symbol<Code(std::int32_t*)> get_device{"aclrtGetDevice"};
  Symbol<Code(std::int32_t)> set_device{"aclrtSetDevice"};
  Symbol<Code(std::int32_t)> reset_device{"aclrtResetDevice"};
  Symbol<Code(void**)> get_current_context{"aclrtGetCurrentContext"};
  Symbol<Code(void*)> set_current_context{"aclrtSetCurrentContext"};
  Symbol<Code(void**, Size, MallocPolicy)> malloc{"aclrtMalloc"};
  Symbol<Code(void*)> free{"aclrtFree"};
  Symbol<Code(MemAttr, Size*, Size*)> get_mem_info{"aclrtGetMemInfo"};
  Symbol<Code(void**, Size)> malloc_host{"aclrtMallocHost"};
  Symbol<Code(void*)> free_host{"aclrtFreeHost"};
  Symbol<Code(void**)> create_stream{"aclrtCreateStream"};
  Symbol<Code(void*)> synchronize_stream{"aclrtSynchronizeStream"};
  Symbol<Code(void*)> destroy_stream{"aclrtDestroyStream"};
  Symbol<Code(void*, Size, const void*, Size, MemcpyKind, void*)> memcpy_async{"aclrtMemcpyAsync"};

  std::vector<OptionalCall> optional_calls;
  // Older releases lack these.
  Symbol<const char*()> recent_error{"aclGetRecentErrMsg"};
  Symbol<const char*()> soc_name{"aclrtGetSocName"};
  Symbol<Code(std::uint64_t*)> finalize_reference{"aclFinalizeReference"};
  Symbol<Code(void*)> abort_stream{"aclrtStreamAbort"};
  Symbol<Code(const void*, PointerAttributes*)> pointer_attributes{"aclrtPointerGetAttributes"};
  Symbol<Code(void*, std::uint64_t, RegisterType, void**)> host_register{"aclrtHostRegister"};
  Symbol<Code(void*, std::uint64_t, std::uint32_t)> host_register_v2{"aclrtHostRegisterV2"};
  Symbol<Code(void*)> host_unregister{"aclrtHostUnregister"};
  Symbol<Code(CaptureMode*)> exchange_capture_mode{"aclmdlRICaptureThreadExchangeMode"};
  Symbol<Code(void**, Size*, const void**, Size*, Size, BatchAttributes*, Size*, Size, Size*)>
      memcpy_batch{"aclrtMemcpyBatch"};
};

}  // namespace npukit::device::ascend
