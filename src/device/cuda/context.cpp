#include "device/cuda/context.h"

#include <array>

namespace npukit::device::cuda {

std::string CudaContext::model() {
  std::array<char, 256> name{};
  return api_.device_name(name.data(), name.size() - 1, device_) == kSuccess ? name.data() : "";
}

Result<MemoryInfo> CudaContext::memory_info() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  NPUKIT_TRY(api_.call(api_.mem_info, &free_bytes, &total_bytes));
  return MemoryInfo{free_bytes, total_bytes};
}

Result<std::byte*> CudaContext::allocate(std::size_t size) {
  Address memory = 0;
  NPUKIT_TRY(api_.call(api_.mem_alloc, &memory, size));
  return reinterpret_cast<std::byte*>(memory);
}

Status CudaContext::free(std::byte* memory) { return api_.call(api_.mem_free, address_of(memory)); }

Result<std::byte*> CudaContext::allocate_pinned(std::size_t size) {
  void* memory = nullptr;
  NPUKIT_TRY(api_.call(api_.host_alloc, &memory, size, kHostPortable));
  return static_cast<std::byte*>(memory);
}

Status CudaContext::free_pinned(std::byte* memory) { return api_.call(api_.host_free, memory); }

Status CudaContext::register_host(std::span<std::byte> memory) {
  return api_.call(api_.host_register, memory.data(), memory.size(), kHostPortable);
}

Status CudaContext::unregister_host(std::byte* memory) {
  return api_.call(api_.host_unregister, memory);
}

CopyStatus CudaContext::copy(CopyKind kind, std::span<const Copy> copies) {
  return on_stream([&](Stream stream) {
    return can_batch() ? enqueue_batch(kind, copies, stream) : enqueue_each(kind, copies, stream);
  });
}

CopyStatus CudaContext::enqueue_batch(CopyKind kind, std::span<const Copy> copies, Stream stream) {
  std::vector<Address> to(copies.size());
  std::vector<Address> from(copies.size());
  std::vector<std::size_t> sizes(copies.size());
  for (std::size_t i = 0; i < copies.size(); ++i) {
    to[i] = address_of(copies[i].to);
    from[i] = address_of(copies[i].from);
    sizes[i] = copies[i].size;
  }
  BatchAttributes attributes;
  std::size_t first_copy = 0;
  std::size_t culprit = SIZE_MAX;
  const Code code = api_.memcpy_batch_v2
                        ? api_.memcpy_batch_v2(to.data(), from.data(), sizes.data(), copies.size(),
                                               &attributes, &first_copy, 1, stream)
                        : api_.memcpy_batch(to.data(), from.data(), sizes.data(), copies.size(),
                                            &attributes, &first_copy, 1, &culprit, stream);
  if (code == kSuccess) return {};
  Error error = api_.describe(api_.memcpy_batch.name, code);
  if (!is_unsupported(code)) return batch_failed(std::move(error), culprit, copies.size());
  note_refusal(error);
  return enqueue_each(kind, copies, stream);
}

// The driver tells the direction from the addresses.
Status CudaContext::enqueue(CopyKind /*kind*/, const Copy& copy, Stream stream) {
  return api_.call(api_.memcpy_async, address_of(copy.to), address_of(copy.from), copy.size,
                   stream);
}

Result<StreamContext::Stream> CudaContext::create_stream() {
  Stream stream = nullptr;
  NPUKIT_TRY(api_.call(api_.create_stream, &stream, kStreamNonBlocking));
  return stream;
}

void CudaContext::destroy_stream(Stream stream) { api_.destroy_stream(stream); }

Status CudaContext::synchronize(Stream stream) {
  return api_.call(api_.synchronize_stream, stream);
}

}  // namespace npukit::device::cuda
