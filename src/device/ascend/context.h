// Memory and copies on one Ascend device.
#pragma once

#include <atomic>

#include "device/ascend/api.h"
#include "device/stream_context.h"

namespace npukit::device::ascend {

class AscendContext final : public StreamContext {
 public:
  AscendContext(const Api& api, int device, void* handle)
      : api_(api), device_(device), handle_(handle), can_batch_(bool(api.memcpy_batch)) {}

  // The device's default context, which the application shares.
  [[nodiscard]] void* handle() const { return handle_; }

  std::string model() override;
  Result<MemoryInfo> memory_info() override;
  Result<std::byte*> allocate(std::size_t size) override;
  Status free(std::byte* memory) override;
  Result<std::byte*> allocate_pinned(std::size_t size) override;
  Status free_pinned(std::byte* memory) override;
  Status register_host(std::span<std::byte> memory) override;
  Status unregister_host(std::byte* memory) override;
  CopyStatus copy(CopyKind kind, std::span<const Copy> copies) override;

 private:
  Result<Stream> create_stream() override;
  void destroy_stream(Stream stream) override;
  Status synchronize(Stream stream) override;
  bool abort(Stream stream) override;

  Code copy_batch(CopyKind kind, std::span<const Copy> copies, std::size_t& culprit);
  CopyStatus enqueue_each(CopyKind kind, std::span<const Copy> copies, Stream stream);

  const Api& api_;
  const int device_;
  void* const handle_;
  std::atomic<bool> can_batch_;
};

// Whether a kernel of this release, such as "5.10.0-60.oe2203", can register ordinary memory.
bool kernel_can_register(std::string_view release);

}  // namespace npukit::device::ascend
