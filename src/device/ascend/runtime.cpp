#include "device/ascend/runtime.h"

#include <atomic>
#include <mutex>

#include "device/ascend/api.h"
#include "device/ascend/context.h"
#include "device/ascend/installation.h"
#include "device/ascend/pci.h"
#include "device/context_table.h"
#include "device/own_threads.h"
#include "device/process_guard.h"
#include "device/scope_exit.h"

namespace npukit::device::ascend {
namespace {

// Where the driver maps device memory. Its pinned host memory can lie there too.
bool in_device_range(const void* pointer) {
  const auto address = reinterpret_cast<std::uintptr_t>(pointer);
  return address >= 0x1000'0000'0000 && address < 0x1800'0000'0000;
}

class AscendRuntime final : public Runtime {
 public:
  AscendRuntime(Api api, std::string path) : api_(std::move(api)), path_(std::move(path)) {}

  ~AscendRuntime() override { (void)close_devices(); }

  [[nodiscard]] std::string_view name() const override { return "ascend"; }

  [[nodiscard]] LibraryInfo library() const override {
    return {path_, toolkit_version(path_), api_.optional_calls};
  }

  Result<int> device_count() override {
    NPUKIT_TRY(initialise());
    std::uint32_t count = 0;
    NPUKIT_TRY(api_.call(api_.get_device_count, &count));
    return static_cast<int>(count);
  }

  Result<std::optional<int>> device_of(const void* pointer) override {
    if (const Status usable = guard_.check(); !usable) {
      return host_or(pointer, usable.error());
    }
    if (!api_.pointer_attributes) return device_by_address(pointer);
    PointerAttributes attributes;
    const Code code = api_.pointer_attributes(pointer, &attributes);
    if (is_unsupported(code) || code == kContextNull) return device_by_address(pointer);
    // CANN 8.1 has no answer for plain heap memory.
    if (code != kSuccess)
      return host_or(pointer, api_.describe(api_.pointer_attributes.name, code));
    if (attributes.location.type != LocationType::Device) return std::nullopt;
    NPUKIT_TRY(guard_.claim());
    return static_cast<int>(attributes.location.id);
  }

  std::optional<std::string> pci_address(int device) override {
    return ascend::pci_address(device);
  }

  Status with_device(int device, const Work& work) override {
    NPUKIT_TRY(initialise());
    if (void* const current = current_context(); current != nullptr || is_own_thread()) {
      return run_and_restore(device, current, work);
    }
    return own_threads_.run([&] { return run(device, work); });
  }

  std::uint32_t exchange_capture_mode(std::uint32_t mode) override {
    CaptureMode exchanged{mode};
    if (api_.exchange_capture_mode) api_.exchange_capture_mode(&exchanged);
    return static_cast<std::uint32_t>(exchanged);
  }

  Status close_device(int device) override {
    NPUKIT_TRY(guard_.check());
    if (!contexts_.is_open(device)) return {};
    const auto reset = [&] { return api_.call(api_.reset_device, device); };
    Status closed = with_device(device, [&](Context& context) {
      static_cast<AscendContext&>(context).destroy_streams();
      return reset();
    });
    if (!closed) closed = reset();
    contexts_.forget(device);
    return closed;
  }

  Status close(Finalise finalise) override {
    NPUKIT_TRY(guard_.check());
    Status outcome = close_devices();
    if (!initialised_.exchange(false)) return outcome;
    std::uint64_t references_left = 0;
    keep_first_failure(outcome, try_twice([&]() -> Status {
                         if (initialised_first_)
                           return finalise == Finalise::Yes ? api_.call(api_.finalize) : Status{};
                         // Before 8.5 a repeated aclInit takes no reference.
                         return api_.finalize_reference
                                    ? api_.call(api_.finalize_reference, &references_left)
                                    : Status{};
                       }));
    return outcome;
  }

 private:
  Status close_devices() {
    NPUKIT_TRY(guard_.check());
    Status outcome;
    for (const int device : contexts_.open_devices())
      keep_first_failure(outcome, close_device(device));
    return outcome;
  }

  static Result<std::optional<int>> host_or(const void* pointer, const Error& error) {
    if (in_device_range(pointer)) return Failure(error);
    return host_memory_or(pointer, error);
  }

  // The address tells device memory from host memory, but not one device from another.
  Result<std::optional<int>> device_by_address(const void* pointer) {
    if (!in_device_range(pointer)) return std::nullopt;
    NPUKIT_TRY(guard_.claim());
    if (std::int32_t device = 0; api_.get_device(&device) == kSuccess) return device;
    if (const auto open = contexts_.open_devices(); open.size() == 1) return open.front();
    if (device_count() == 1) return 0;
    return fail(ErrorCode::Device,
                "this CANN cannot tell which device holds {}: set the device in the calling thread",
                pointer);
  }

  // Put off until a device is needed, because the torch_npu for CANN 7 must be first to call it.
  Status initialise() {
    NPUKIT_TRY(guard_.claim());
    if (initialised_) return {};
    const std::scoped_lock lock(init_mutex_);
    if (initialised_) return {};
    const Code code = api_.init(nullptr);
    if (code != kSuccess && code != kRepeatInitialize) {
      return Failure(api_.describe(api_.init.name, code));
    }
    initialised_first_ = code == kSuccess;
    initialised_ = true;
    return {};
  }

  [[nodiscard]] void* current_context() const {
    void* context = nullptr;
    return api_.get_current_context(&context) == kSuccess ? context : nullptr;
  }

  // Takes this runtime's one reference to the device, and makes it current.
  Result<std::unique_ptr<AscendContext>> open(int device) {
    if (Status set = api_.call(api_.set_device, device); !set) {
      return fail(set.error().code, "cannot open device {}: {}", device, set.error().message);
    }
    void* handle = nullptr;
    if (const Status got = api_.call(api_.get_current_context, &handle); !got) {
      api_.reset_device(device);
      return Failure(got.error());
    }
    return std::make_unique<AscendContext>(api_, device, handle);
  }

  // Leaves the device current.
  Status run(int device, const Work& work) {
    NPUKIT_ASSIGN(AscendContext* const context,
                  contexts_.get(device, [&] { return open(device); }));
    if (current_context() != context->handle()) {
      NPUKIT_TRY(api_.call(api_.set_current_context, context->handle()));
    }
    // Without this, copies fail while any thread of the context captures a graph.
    CaptureMode mode = CaptureMode::Relaxed;
    const bool relaxed =
        api_.exchange_capture_mode && api_.exchange_capture_mode(&mode) == kSuccess;
    const ScopeExit swap_back([&] {
      if (relaxed) put_back(api_.exchange_capture_mode, &mode);
    });
    return work(*context);
  }

  Status run_and_restore(int device, void* previous, const Work& work) {
    const ScopeExit restore([&] {
      if (previous != nullptr && current_context() != previous) {
        put_back(api_.set_current_context, previous);
      }
    });
    return run(device, work);
  }

  const Api api_;
  const std::string path_;
  ProcessGuard guard_;
  std::mutex init_mutex_;
  std::atomic<bool> initialised_{false};
  bool initialised_first_ = false;
  ContextTable<AscendContext> contexts_;
  OwnThreads own_threads_;
};

}  // namespace

Result<std::unique_ptr<Runtime>> load_runtime() {
  NPUKIT_ASSIGN(const Library library, load_library());
  NPUKIT_ASSIGN(const Api api, Api::bind(library));
  return std::make_unique<AscendRuntime>(api, library.path());
}

}  // namespace npukit::device::ascend
