// The CUDA driver API on the simulated machine, as far as npukit calls it.
#include <cstdio>
#include <utility>

#include "machine.h"
#include "script.h"

namespace npukit::sim::cuda {

struct BatchAttributes {
  std::uint32_t source_order;
  std::array<std::uint32_t, 4> hints;
  std::uint32_t flags;
};

namespace {

using std::size_t;

constexpr std::uint32_t kRelaxed = 2;

thread_local std::array<Handle, 16> context_stack{};
thread_local size_t context_depth = 0;
thread_local std::uint32_t capture_mode = 0;

int code_of(Reason reason) {
  constexpr std::array kCodes{1, 3, 101, 201, 400, 900, 801, 2, 304};
  return kCodes.at(static_cast<size_t>(reason));
}

template <typename Body>
int call(std::string_view name, Body body) {
  if (const int injected = script().on_call(name)) return injected;
  try {
    if (name != "cuInit") machine().require_on();
    body();
    return 0;
  } catch (const Refusal& refusal) {
    return code_of(refusal.reason);
  }
}

Handle current_context() { return context_depth == 0 ? nullptr : context_stack[context_depth - 1]; }
int current_device() { return machine().device_of(current_context()); }

// For calls that are not allowed during another thread's capture.
int uncaptured_device() {
  require(!script().capturing || capture_mode == kRelaxed, Reason::Capturing, "capturing");
  return current_device();
}

void require_device(int device) {
  require(device >= 0 && device < machine().device_count(), Reason::NoSuchDevice, "no device");
}

int release(std::string_view name, Kind kind, void* memory) {
  return call(name, [&] {
    uncaptured_device();
    machine().free(kind, memory);
  });
}

int enqueue_batch(std::string_view name, void** to, void** from, const size_t* sizes, size_t count,
                  const BatchAttributes* attributes, const size_t* starts, size_t attribute_count,
                  size_t& culprit, Handle stream) {
  culprit = SIZE_MAX;
  return call(name, [&] {
    const int device = current_device();
    require(count > 0 && attribute_count > 0 && attribute_count <= count && starts[0] == 0,
            Reason::Invalid, "bad counts");
    for (const BatchAttributes& entry : std::span(attributes, attribute_count)) {
      require(entry.source_order >= 1 && entry.source_order <= 3, Reason::Invalid, "bad order");
    }
    std::vector<Move> moves;
    for (culprit = 0; culprit < count; ++culprit) {
      moves.push_back(machine().check_copy(to[culprit], from[culprit], sizes[culprit]));
    }
    culprit = SIZE_MAX;
    for (const Move& move : moves) machine().enqueue(stream, device, move);
  });
}

}  // namespace

int cuInit(unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, Reason::Invalid, "flags");
    machine().power_on();
  });
}

int cuGetErrorString(int /*code*/, const char** words) {
  *words = "simulated error";
  return 0;
}

int cuDriverGetVersion(int* version) {
  const bool has_batch = !script().is_hidden("cuMemcpyBatchAsync");
  *version = !script().is_hidden("cuMemcpyBatchAsync_v2") ? 13000 : has_batch ? 12080 : 12040;
  return 0;
}

int cuDeviceGetName(char* text, int room, int device) {
  return call(__func__, [&] {
    require_device(device);
    std::snprintf(text, room, "CUDA-simulated");
  });
}

int cuDeviceGetCount(int* count) {
  return call(__func__, [&] { *count = machine().device_count(); });
}

int cuDeviceGet(int* handle, int device) {
  return call(__func__, [&] {
    require_device(device);
    *handle = device;
  });
}

int cuDeviceGetPCIBusId(char* text, int room, int device) {
  return call(__func__, [&] {
    require_device(device);
    std::snprintf(text, room, "0000:%02X:00.0", 0x3B + device);
  });
}

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  return call(__func__, [&] { *context = machine().retain(device); });
}

int cuDevicePrimaryCtxRelease_v2(int device) {
  return call(__func__, [&] { machine().release(device); });
}

int cuCtxGetCurrent(Handle* context) {
  return call(__func__, [&] { *context = current_context(); });
}

int cuCtxPushCurrent_v2(Handle context) {
  return call(__func__, [&] {
    machine().device_of(context);
    context_stack.at(context_depth++) = context;
  });
}

int cuCtxPopCurrent_v2(Handle* context) {
  return call(__func__, [&] {
    require(context_depth > 0, Reason::NoContext, "the stack is empty");
    *context = context_stack[--context_depth];
  });
}

int cuThreadExchangeStreamCaptureMode(std::uint32_t* mode) {
  return call(__func__, [&] { std::swap(*mode, capture_mode); });
}

int cuPointerGetAttributes(unsigned count, const std::uint32_t* questions, void** answers,
                           const void* pointer) {
  constexpr std::uint32_t kMemoryType = 2, kDeviceOrdinal = 9;
  return call(__func__, [&] {
    const Place place = machine().locate(pointer, 1);
    const int host_type = place.kind == Kind::Pageable ? 0 : 1;
    const int type = place.kind == Kind::Device ? 2 : host_type;
    for (unsigned i = 0; i < count; ++i) {
      require(questions[i] == kMemoryType || questions[i] == kDeviceOrdinal, Reason::Invalid,
              "not simulated");
      *static_cast<int*>(answers[i]) = questions[i] == kMemoryType ? type : place.device;
    }
  });
}

int cuMemGetInfo_v2(size_t* free_bytes, size_t* total_bytes) {
  return call(__func__, [&] {
    *free_bytes = machine().free_bytes(current_device());
    *total_bytes = Machine::kDeviceBytes;
  });
}

int cuMemAlloc_v2(void** memory, size_t size) {
  return call(__func__,
              [&] { *memory = machine().allocate(Kind::Device, uncaptured_device(), size); });
}

int cuMemHostAlloc(void** memory, size_t size, unsigned /*flags*/) {
  return call(__func__,
              [&] { *memory = machine().allocate(Kind::Pinned, uncaptured_device(), size); });
}

int cuMemHostRegister_v2(void* memory, size_t size, unsigned /*flags*/) {
  return call(__func__, [&] { machine().register_host(uncaptured_device(), memory, size); });
}

int cuMemFree_v2(void* memory) { return release(__func__, Kind::Device, memory); }
int cuMemFreeHost(void* memory) { return release(__func__, Kind::Pinned, memory); }
int cuMemHostUnregister(void* memory) { return release(__func__, Kind::Registered, memory); }

int cuStreamCreate(Handle* stream, unsigned flags) {
  return call(__func__, [&] {
    if (flags != 1) script().violation("a blocking stream waits for the application's work");
    *stream = machine().create_stream(current_device());
  });
}

int cuStreamSynchronize(Handle stream) {
  return call(__func__, [&] { machine().synchronize(stream, uncaptured_device()); });
}

int cuStreamDestroy_v2(Handle stream) {
  return call(__func__, [&] { machine().destroy_stream(stream, current_device()); });
}

int cuMemcpyAsync(void* to, const void* from, size_t size, Handle stream) {
  return call(__func__, [&] {
    machine().enqueue(stream, current_device(), machine().check_copy(to, from, size));
  });
}

int cuMemcpyBatchAsync(void** to, void** from, size_t* sizes, size_t count,
                       BatchAttributes* attributes, size_t* starts, size_t attribute_count,
                       size_t* culprit, Handle stream) {
  return enqueue_batch(__func__, to, from, sizes, count, attributes, starts, attribute_count,
                       *culprit, stream);
}

int cuMemcpyBatchAsync_v2(void** to, void** from, size_t* sizes, size_t count,
                          BatchAttributes* attributes, size_t* starts, size_t attribute_count,
                          Handle stream) {
  size_t untold = 0;
  return enqueue_batch(__func__, to, from, sizes, count, attributes, starts, attribute_count,
                       untold, stream);
}

}  // namespace npukit::sim::cuda

#define EXPORT(name) NPUKIT_SIM_EXPORT(npukit::sim::cuda, name)
EXPORT(cuInit);
EXPORT(cuGetErrorString);
EXPORT(cuDriverGetVersion);
EXPORT(cuDeviceGetName);
EXPORT(cuDeviceGetCount);
EXPORT(cuDeviceGet);
EXPORT(cuDeviceGetPCIBusId);
EXPORT(cuDevicePrimaryCtxRetain);
EXPORT(cuDevicePrimaryCtxRelease_v2);
EXPORT(cuCtxGetCurrent);
EXPORT(cuCtxPushCurrent_v2);
EXPORT(cuCtxPopCurrent_v2);
EXPORT(cuThreadExchangeStreamCaptureMode);
EXPORT(cuPointerGetAttributes);
EXPORT(cuMemGetInfo_v2);
EXPORT(cuMemAlloc_v2);
EXPORT(cuMemHostAlloc);
EXPORT(cuMemHostRegister_v2);
EXPORT(cuMemFree_v2);
EXPORT(cuMemFreeHost);
EXPORT(cuMemHostUnregister);
EXPORT(cuStreamCreate);
EXPORT(cuStreamSynchronize);
EXPORT(cuStreamDestroy_v2);
EXPORT(cuMemcpyAsync);
EXPORT(cuMemcpyBatchAsync);
EXPORT(cuMemcpyBatchAsync_v2);
