#include "device/host/runtime.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>
#include <mutex>

#include "base/errors.h"
#include "base/size.h"
#include "topology/memory.h"

namespace npukit::device::host {
namespace {

class HostContext final : public Context {
 public:
  Result<MemoryInfo> memory_info() override {
    const auto total = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * page_size();
    return MemoryInfo{std::min(topology::available_memory().bytes, total), total};
  }

  Result<std::byte*> allocate(std::size_t size) override {
    NPUKIT_TRY(topology::require_memory(size));
    // Not malloc, which may keep what is freed.
    void* const memory =
        mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (const int error = errno; memory == MAP_FAILED) {
      return fail_errno(error, "allocate " + format_size(size));
    }
    const std::scoped_lock lock(mutex_);
    return sizes_.emplace(static_cast<std::byte*>(memory), size).first->first;
  }

  Status free(std::byte* memory) override {
    const std::scoped_lock lock(mutex_);
    const auto mapping = sizes_.extract(memory);
    if (!mapping) return fail(ErrorCode::InvalidArgument, "the memory to free was not allocated");
    if (munmap(memory, mapping.mapped()) != 0) return fail_errno(errno, "free host memory");
    return {};
  }

  Result<std::byte*> allocate_pinned(std::size_t size) override { return allocate(size); }
  Status free_pinned(std::byte* memory) override { return free(memory); }
  // The CPU reaches all memory as it is.
  Status register_host(std::span<std::byte> /*memory*/) override { return {}; }
  Status unregister_host(std::byte* /*memory*/) override { return {}; }

  tl::expected<void, CopyFailure> copy(CopyKind /*kind*/, std::span<const Copy> copies) override {
    for (const Copy& copy : copies) std::memcpy(copy.to, copy.from, copy.size);
    return {};
  }

 private:
  static std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

  std::mutex mutex_;
  std::map<std::byte*, std::size_t> sizes_;
};

class HostRuntime final : public Runtime {
 public:
  [[nodiscard]] std::string_view name() const override { return "host"; }
  [[nodiscard]] bool is_accelerator() const override { return false; }
  Result<int> device_count() override { return 1; }
  Result<std::optional<int>> device_of(const void* /*pointer*/) override { return std::nullopt; }
  std::optional<std::string> pci_address(int /*device*/) override { return std::nullopt; }

  Status with_device(int device, const Work& work) override {
    if (device != 0) {
      return fail(ErrorCode::InvalidArgument, "there is no device {}: the host runtime has only 0",
                  device);
    }
    return work(context_);
  }

 private:
  HostContext context_;
};

}  // namespace

std::unique_ptr<Runtime> make_runtime() { return std::make_unique<HostRuntime>(); }

}  // namespace npukit::device::host
