// AscendCL on the simulated machine. Its types and constants are spelt out again here, so that a
// slip in the production declarations is not repeated.
#include <algorithm>
#include <utility>

#include "machine.h"
#include "script.h"

namespace npukit::sim::acl {

struct Location {
  std::uint32_t id;
  std::uint32_t type;
};

struct PointerAttributes {
  Location location;
  std::uint32_t page_size;
  std::array<std::uint32_t, 4> reserved;
};

struct BatchAttributes {
  Location to;
  Location from;
  std::array<std::uint8_t, 16> reserved;
};

namespace {

using std::size_t;

constexpr int kUnsupported = 207000;
constexpr std::uint32_t kHost = 0, kDevice = 1, kUnregistered = 2;
constexpr std::uint32_t kRelaxed = 2;

thread_local Handle current_context = nullptr;
thread_local std::uint32_t capture_mode = 0;
thread_local const char* recent_error = nullptr;

int code_of(Reason reason) {
  constexpr std::array kCodes{107000, 100001,       107001, 107002, 107003,
                              107030, kUnsupported, 207001, 507899};
  return kCodes.at(static_cast<size_t>(reason));
}

template <typename Body>
int checked(Body body) {
  try {
    body();
    return 0;
  } catch (const Refusal& refusal) {
    recent_error = refusal.why;
    return code_of(refusal.reason);
  }
}

template <typename Body>
int call(std::string_view name, Body body) {
  const int injected = script().on_call(name);
  if (injected == 0) return checked(body);
  recent_error = "the test asked for this failure";
  return injected;
}

int current_device() {
  const int device = machine().device_of(current_context);
  machine().require_on();
  return device;
}

void require_no_capture() {
  require(!script().capturing || capture_mode == kRelaxed, Reason::Capturing,
          "another thread is capturing a graph");
}

template <typename T>
T& out(T* pointer) {
  require(pointer != nullptr, Reason::Invalid, "an output pointer is null");
  return *pointer;
}

Move check_copy(void* to, size_t room, const void* from, size_t size) {
  require(size <= room, Reason::Invalid, "a copy is larger than its destMax");
  return machine().check_copy(to, from, size);
}

bool matches(const Location& claimed, const Place& place) {
  if (place.kind != Kind::Device) return claimed.type == kHost;
  return claimed.type == kDevice && std::cmp_equal(claimed.id, place.device);
}

void check_batch_attributes(std::span<const BatchAttributes> attributes, const size_t* starts,
                            size_t count) {
  require(!attributes.empty() && starts[0] == 0, Reason::Invalid, "attrsIndexes must start at 0");
  for (size_t i = 0; i < attributes.size(); ++i) {
    require(starts[i] < count && (i == 0 || starts[i] > starts[i - 1]), Reason::Invalid,
            "attrsIndexes must rise, and stay under the number of copies");
    require(attributes[i].reserved == decltype(BatchAttributes::reserved){}, Reason::Invalid,
            "reserved bytes must be 0");
  }
}

}  // namespace

int aclInit(const char* /*config*/) {
  constexpr int kRepeatInitialize = 100002;
  bool first = false;
  const int code = call(__func__, [&] {
    first = machine().power_on();
    if (first || !script().is_hidden("aclFinalizeReference")) ++machine().initialisations;
  });
  return code != 0 || first ? code : kRepeatInitialize;
}

static void finalize() {
  if (machine().count("references") > 0) script().violation("finalised with a device still set");
  machine().power_off();
}

int aclFinalize() {
  return call(__func__, [] {
    if (machine().initialisations == 0) script().violation("finalised more often than initialised");
    machine().require_on();
    finalize();
  });
}

int aclFinalizeReference(std::uint64_t* left) {
  return call(__func__, [&] {
    machine().require_on();
    out(left) = --machine().initialisations;
    if (*left == 0) finalize();
  });
}

const char* aclrtGetSocName() { return "Ascend-simulated"; }

const char* aclGetRecentErrMsg() { return std::exchange(recent_error, nullptr); }

int aclrtGetDeviceCount(std::uint32_t* count) {
  return call(__func__, [&] { out(count) = machine().device_count(); });
}

int aclrtGetDevice(int* device) {
  return call(__func__, [&] { out(device) = current_device(); });
}

int aclrtSetDevice(int device) {
  return call(__func__, [&] {
    machine().require_on();
    current_context = machine().retain(device);
  });
}

// As in the real runtime, the thread stays bound unless this destroys the context.
int aclrtResetDevice(int device) {
  return call(__func__, [&] { machine().release(device); });
}

int aclrtGetCurrentContext(Handle* context) {
  return call(__func__, [&] {
    current_device();
    out(context) = current_context;
  });
}

int aclrtSetCurrentContext(Handle context) {
  return call(__func__, [&] {
    require(context != nullptr, Reason::Invalid, "the context is null");
    machine().device_of(context);
    current_context = context;
  });
}

int aclmdlRICaptureThreadExchangeMode(std::uint32_t* mode) {
  return call(__func__, [&] {
    require(out(mode) <= kRelaxed, Reason::Invalid, "no such mode");
    std::swap(*mode, capture_mode);
  });
}

int aclrtMalloc(void** memory, size_t size, std::uint32_t policy) {
  return call(__func__, [&] {
    require(policy <= 6 && memory != nullptr, Reason::Invalid, "a bad policy or a null pointer");
    *memory = machine().allocate(Kind::Device, current_device(), size);
  });
}

int aclrtMallocHost(void** memory, size_t size) {
  return call(__func__, [&] {
    void*& result = out(memory);
    result = machine().allocate(Kind::Pinned, current_device(), size);
  });
}

int aclrtHostRegister(void* memory, std::uint64_t size, std::uint32_t type, void** on_device) {
  return call(__func__, [&] {
    require(type == 0, Reason::Invalid, "the type must be MAPPED");
    out(on_device) = memory;
    machine().register_host(current_device(), memory, size);
  });
}

int aclrtHostRegisterV2(void* memory, std::uint64_t size, std::uint32_t flags) {
  return call(__func__, [&] {
    require(flags != 0 && (flags & ~0x10000002U) == 0, Reason::Invalid, "unknown flags");
    machine().register_host(current_device(), memory, size);
  });
}

static int release(std::string_view name, Kind kind, void* memory) {
  return call(name, [&] {
    current_device();
    machine().free(kind, memory);
  });
}

int aclrtFree(void* memory) { return release(__func__, Kind::Device, memory); }
int aclrtFreeHost(void* memory) { return release(__func__, Kind::Pinned, memory); }
int aclrtHostUnregister(void* memory) { return release(__func__, Kind::Registered, memory); }

int aclrtGetMemInfo(std::uint32_t attribute, size_t* free_bytes, size_t* total_bytes) {
  return call(__func__, [&] {
    require(attribute <= 1, Reason::Invalid, "only DDR_MEM and HBM_MEM are simulated");
    out(free_bytes) = machine().free_bytes(current_device());
    out(total_bytes) = Machine::kDeviceBytes;
  });
}

// The real one needs no context either.
int aclrtPointerGetAttributes(const void* pointer, PointerAttributes* attributes) {
  return call(__func__, [&] {
    const Place place = machine().locate(pointer, 1);
    const std::uint32_t host_type = place.kind == Kind::Pageable ? kUnregistered : kHost;
    out(attributes) = {.location = place.kind == Kind::Device
                                       ? Location{static_cast<std::uint32_t>(place.device), kDevice}
                                       : Location{0, host_type},
                       .page_size = 4096};
  });
}

int aclrtCreateStream(Handle* stream) {
  return call(__func__, [&] { out(stream) = machine().create_stream(current_device()); });
}

int aclrtSynchronizeStream(Handle stream) {
  return call(__func__, [&] { machine().synchronize(stream, current_device()); });
}

int aclrtStreamAbort(Handle stream) {
  return call(__func__, [&] { machine().abort(stream, current_device()); });
}

int aclrtDestroyStream(Handle stream) {
  return call(__func__, [&] { machine().destroy_stream(stream, current_device()); });
}

int aclrtMemcpy(void* to, size_t room, const void* from, size_t size, std::uint32_t /*kind*/) {
  return call(__func__, [&] {
    current_device();
    require_no_capture();
    const Move move = check_copy(to, room, from, size);
    machine().land({&move, 1});
  });
}

int aclrtMemcpyAsync(void* to, size_t room, const void* from, size_t size, std::uint32_t kind,
                     Handle stream) {
  return call(__func__, [&] {
    const int device = current_device();
    const Move move = check_copy(to, room, from, size);
    const std::uint32_t real_kind =
        (move.to_device() ? 1 : 0) + (move.from.kind == Kind::Device ? 2 : 0);
    require(real_kind != 0, Reason::Unsupported, "host to host is not supported");
    require(kind == real_kind || kind == 4, Reason::Invalid, "the kind does not match the memory");
    require(move.device_side().device == device, Reason::Invalid, "the memory is another device's");
    machine().enqueue(stream, device, move);
  });
}

int aclrtMemcpyBatch(void** to, size_t* rooms, void** from, size_t* sizes, size_t count,
                     BatchAttributes* attributes, size_t* starts, size_t attribute_count,
                     size_t* culprit) {
  const int injected = script().on_call(__func__);
  if (injected == kUnsupported) return injected;
  const int code = checked([&] {
    out(culprit) = SIZE_MAX;
    require(to && rooms && from && sizes && attributes && starts, Reason::Invalid,
            "an array is null");
    require(count >= 1 && count <= 4096, Reason::Invalid, "a batch has 1 to 4096 copies");
    current_device();
    require_no_capture();
    check_batch_attributes({attributes, attribute_count}, starts, count);

    std::vector<Move> moves;
    moves.reserve(count);
    for (size_t i = 0, group = 0; i < count; ++i) {
      *culprit = i;
      if (group + 1 < attribute_count && starts[group + 1] == i) ++group;
      require(sizes[i] > 0 && sizes[i] <= rooms[i], Reason::Invalid,
              "a copy is empty, or larger than its destMax");
      const Move& move = moves.emplace_back(machine().check_copy(to[i], from[i], 1));
      require(script().imported != to[i] && script().imported != from[i], Reason::Unsupported,
              "a batch cannot have imported memory");
      require(matches(attributes[group].to, move.to) && matches(attributes[group].from, move.from),
              Reason::Invalid, "the attributes do not match where the memory is");
      require(move.to_device() != (move.from.kind == Kind::Device) &&
                  move.to_device() == moves[0].to_device(),
              Reason::Invalid, "a batch is all host to device, or all device to host");
    }
    *culprit = SIZE_MAX;
    moves.clear();
    // A batch is unordered: landing the second half first catches a caller who assumes otherwise.
    try {
      for (size_t done = 0; done < (injected != 0 ? count / 2 : count); ++done) {
        const size_t i = (done + count / 2) % count;
        const Move move = machine().check_copy(to[i], from[i], sizes[i]);
        require(!script().refuse_pageable || move.host_side().kind != Kind::Pageable,
                Reason::Driver, "the memory cannot be pinned");
        moves.push_back(move);
      }
    } catch (const Refusal&) {
      // The driver has done some copies, and says neither which has failed nor on which side.
      machine().land(moves);
      throw Refusal(Reason::Driver, "the driver failed a copy");
    }
    machine().land(moves);
  });
  return injected != 0 ? injected : code;
}

}  // namespace npukit::sim::acl

#define EXPORT(name) NPUKIT_SIM_EXPORT(npukit::sim::acl, name)
EXPORT(aclInit);
EXPORT(aclFinalize);
EXPORT(aclFinalizeReference);
EXPORT(aclrtGetSocName);
EXPORT(aclGetRecentErrMsg);
EXPORT(aclrtGetDeviceCount);
EXPORT(aclrtGetDevice);
EXPORT(aclrtSetDevice);
EXPORT(aclrtResetDevice);
EXPORT(aclrtGetCurrentContext);
EXPORT(aclrtSetCurrentContext);
EXPORT(aclmdlRICaptureThreadExchangeMode);
EXPORT(aclrtMalloc);
EXPORT(aclrtMallocHost);
EXPORT(aclrtHostRegister);
EXPORT(aclrtHostRegisterV2);
EXPORT(aclrtFree);
EXPORT(aclrtFreeHost);
EXPORT(aclrtHostUnregister);
EXPORT(aclrtGetMemInfo);
EXPORT(aclrtPointerGetAttributes);
EXPORT(aclrtCreateStream);
EXPORT(aclrtSynchronizeStream);
EXPORT(aclrtStreamAbort);
EXPORT(aclrtDestroyStream);
EXPORT(aclrtMemcpy);
EXPORT(aclrtMemcpyAsync);
EXPORT(aclrtMemcpyBatch);
