// Memory and copies on one CUDA device.
#pragma once

#include "device/cuda/api.h"
#include "device/stream_context.h"

namespace npukit::device::cuda {

class CudaContext final : public StreamContext {
 public:
  CudaContext(const Api& api, int device, void* handle)
      : StreamContext(handle, api.memcpy_batch || api.memcpy_batch_v2),
        api_(api),
        device_(device) {}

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
  Status enqueue(CopyKind kind, const Copy& copy, Stream stream) override;
  Status synchronize(Stream stream) override;

  CopyStatus enqueue_batch(CopyKind kind, std::span<const Copy> copies, Stream stream);

  const Api& api_;
  const int device_;  // The driver's handle on it.
};

}  // namespace npukit::device::cuda
