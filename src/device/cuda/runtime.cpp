#include "device/cuda/runtime.h"

#include <array>

#include "device/context_table.h"
#include "device/cuda/api.h"
#include "device/cuda/context.h"
#include "device/process_guard.h"
#include "device/scope_exit.h"

namespace npukit::device::cuda {
namespace {

class CudaRuntime final : public Runtime {
 public:
  CudaRuntime(Api api, std::string path) : api_(std::move(api)), path_(std::move(path)) {}

  ~CudaRuntime() override { (void)close(Finalise::No); }

  [[nodiscard]] std::string_view name() const override { return "cuda"; }

  [[nodiscard]] LibraryInfo library() const override {
    LibraryInfo info{.path = path_, .optional_calls = api_.optional_calls};
    if (int version = 0; api_.driver_version(&version) == kSuccess) {
      info.version = fmt::format("{}.{}", version / 1000, version % 1000 / 10);
    }
    return info;
  }

  Result<int> device_count() override {
    NPUKIT_TRY(initialise());
    int count = 0;
    NPUKIT_TRY(api_.call(api_.device_count, &count));
    return count;
  }

  Result<std::optional<int>> device_of(const void* pointer) override {
    if (const Status usable = guard_.check(); !usable) {
      return host_memory_or(pointer, usable.error());
    }
    unsigned type = 0;
    int device = 0;
    std::array questions{PointerAttribute::MemoryType, PointerAttribute::DeviceOrdinal};
    std::array<void*, 2> answers{&type, &device};
    const Code code = api_.pointer_attributes(questions.size(), questions.data(), answers.data(),
                                              address_of(pointer));
    // This includes a driver that nobody has initialised, and that we would rather leave so.
    if (code != kSuccess) {
      return host_memory_or(pointer, api_.describe(api_.pointer_attributes.name, code));
    }
    NPUKIT_TRY(guard_.claim());
    return type == kMemoryTypeDevice ? std::optional(device) : std::nullopt;
  }

  std::optional<std::string> pci_address(int device) override {
    std::array<char, 32> text{};
    const auto handle = handle_of(device);
    if (!handle || api_.pci_bus_id(text.data(), text.size() - 1, *handle) != kSuccess) {
      return std::nullopt;
    }
    return text.data();
  }

  Status with_device(int device, const Work& work) override {
    NPUKIT_TRY(guard_.claim());
    NPUKIT_ASSIGN(CudaContext* const context, contexts_.get(device, [&] { return open(device); }));
    NPUKIT_TRY(api_.call(api_.push_context, context->handle()));
    const ScopeExit pop([&] {
      void* popped = nullptr;
      put_back(api_.pop_context, &popped);
    });
    // Without this, our waits and allocations would spoil another thread's graph capture.
    CaptureMode mode = CaptureMode::Relaxed;
    NPUKIT_TRY(api_.call(api_.exchange_capture_mode, &mode));
    const ScopeExit swap_back([&] { put_back(api_.exchange_capture_mode, &mode); });
    return work(*context);
  }

  std::uint32_t exchange_capture_mode(std::uint32_t mode) override {
    CaptureMode exchanged{mode};
    api_.exchange_capture_mode(&exchanged);
    return static_cast<std::uint32_t>(exchanged);
  }

  Status close_device(int device) override {
    NPUKIT_TRY(guard_.check());
    if (!contexts_.is_open(device)) return {};
    (void)with_device(device, [](Context& context) -> Status {
      static_cast<CudaContext&>(context).destroy_streams();
      return {};
    });
    Status released = try_twice([&]() -> Status {
      NPUKIT_ASSIGN(const int handle, handle_of(device));
      return api_.call(api_.release_context, handle);
    });
    contexts_.forget(device);
    return released;
  }

  // The driver has no call that finalises it.
  Status close(Finalise /*finalise*/) override {
    NPUKIT_TRY(guard_.check());
    Status outcome;
    for (const int device : contexts_.open_devices())
      keep_first_failure(outcome, close_device(device));
    return outcome;
  }

 private:
  // Repeating cuInit is harmless.
  Status initialise() {
    NPUKIT_TRY(guard_.claim());
    const Code code = api_.init(0);
    if (code == kSuccess) return {};
    Error error = api_.describe(api_.init.name, code);
    if (code == kNotInitialized) error.message += ": was CUDA in use before this process forked?";
    return Failure(std::move(error));
  }

  Result<int> handle_of(int device) {
    NPUKIT_TRY(initialise());
    int handle = 0;
    if (const Status got = api_.call(api_.device_get, &handle, device); !got) {
      return fail(got.error().code, "cannot open device {}: {}", device, got.error().message);
    }
    return handle;
  }

  Result<std::unique_ptr<CudaContext>> open(int device) {
    NPUKIT_ASSIGN(const int handle, handle_of(device));
    void* context = nullptr;
    NPUKIT_TRY(api_.call(api_.retain_context, &context, handle));
    return std::make_unique<CudaContext>(api_, handle, context);
  }

  const Api api_;
  const std::string path_;
  ProcessGuard guard_;
  ContextTable<CudaContext> contexts_;
};

}  // namespace

Result<std::unique_ptr<Runtime>> load_runtime() {
  // The toolkit's stub is called libcuda.so; only the driver installs libcuda.so.1.
  NPUKIT_ASSIGN(const Library library,
                Library::load(loaded_library(kLibraryName).value_or("libcuda.so.1")));
  NPUKIT_ASSIGN(const Api api, Api::bind(library));
  return std::make_unique<CudaRuntime>(api, loaded_library(kLibraryName).value_or(library.path()));
}

}  // namespace npukit::device::cuda
