// Memory and copies on one CUDA device.
#pragma once

#include <atomic>

#include "device/cuda/api.h"
#include "device/stream_context.h"

namespace npukit::device::cuda {

class CudaContext final : public StreamContext {
 public:
  CudaContext(const Api& api, int device, void* handle)
      : api_(api),
        device_(device),
        handle_(handle),
        can_batch_(api.memcpy_batch || api.memcpy_batch_v2) {}

  // The device's primary context, which the application shares.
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

  CopyStatus enqueue_batch(std::span<const Copy> copies, Stream stream);
  CopyStatus enqueue_each(std::span<const Copy> copies, Stream stream);

  const Api& api_;
  const int device_;  // The driver's handle on it.
  void* const handle_;
  std::atomic<bool> can_batch_;
};

}  // namespace npukit::device::cuda
