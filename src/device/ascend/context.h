// Memory and copies on one Ascend device.
#pragma once

#include "device/ascend/api.h"
#include "device/stream_context.h"

namespace npukit::device::ascend {

class AscendContext final : public StreamContext {
 public:
  AscendContext(const Api& api, int device, void* handle)
      : StreamContext(handle, bool(api.memcpy_batch)), api_(api), device_(device) {}

  std::string model() override;
  Result<MemoryInfo> memory_info() override;
  Result<std::byte*> allocate(std::size_t size) override;
  Status free(std::byte* memory) override;
  Result<std::byte*> allocate_pinned(std::size_t size) override;
  Status free_pinned(std::byte* memory) override;
  Status register_host(std::span<std::byte> memory) override;
  Status unregister_host(std::byte* memory) override;
  CopyStatus copy(CopyKind kind, std::span<const Copy> copies) override;
  // The driver pins each piece during a batch call. Registering is no faster, and costs 24 bytes of
  // kernel memory for each page, in each process.
  [[nodiscard]] bool prefers_pageable() const override { return can_batch(); }
  Status copy_pageable(CopyKind kind, std::span<const Copy> copies) override;

 private:
  Result<Stream> create_stream() override;
  void destroy_stream(Stream stream) override;
  Status enqueue(CopyKind kind, const Copy& copy, Stream stream) override;
  Status synchronize(Stream stream) override;
  bool abort(Stream stream) override;

  Code copy_batch(CopyKind kind, std::span<const Copy> copies, std::size_t& culprit);

  const Api& api_;
  const int device_;
};

// Whether a kernel of this release, such as "5.10.0-60.oe2203", can register ordinary memory.
bool kernel_can_register(std::string_view release);

}  // namespace npukit::device::ascend
