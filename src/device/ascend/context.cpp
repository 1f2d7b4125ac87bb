#include "device/ascend/context.h"

#include <sys/utsname.h>

#include <utility>

#include "base/text.h"

namespace npukit::device::ascend {

bool kernel_can_register(std::string_view release) {
  const auto parts = split(release.substr(0, release.find_first_not_of("0123456789.")), '.');
  if (parts.size() < 2) return false;
  const std::pair version(parse_integer<int>(parts[0]).value_or(0),
                          parse_integer<int>(parts[1]).value_or(0));
  return version > std::pair(5, 10);
}

std::string AscendContext::model() {
  const char* const name = api_.soc_name ? api_.soc_name() : nullptr;
  return name != nullptr ? name : "";
}

Result<MemoryInfo> AscendContext::memory_info() {
  std::size_t free_bytes = 0;
  std::size_t total_bytes = 0;
  NPUKIT_TRY(api_.call(api_.get_mem_info, MemAttr::Hbm, &free_bytes, &total_bytes));
  return MemoryInfo{free_bytes, total_bytes};
}

Result<std::byte*> AscendContext::allocate(std::size_t size) {
  void* memory = nullptr;
  NPUKIT_TRY(api_.call(api_.malloc, &memory, size, MallocPolicy::HugeFirst));
  return static_cast<std::byte*>(memory);
}

Status AscendContext::free(std::byte* memory) { return api_.call(api_.free, memory); }

Result<std::byte*> AscendContext::allocate_pinned(std::size_t size) {
  void* memory = nullptr;
  NPUKIT_TRY(api_.call(api_.malloc_host, &memory, size));
  return static_cast<std::byte*>(memory);
}

Status AscendContext::free_pinned(std::byte* memory) { return api_.call(api_.free_host, memory); }

Status AscendContext::register_host(std::span<std::byte> memory) {
  if (!api_.host_unregister || (!api_.host_register && !api_.host_register_v2)) {
    return fail(ErrorCode::Unsupported, "CANN before 8.1 cannot register host memory");
  }
  // CANN warns of a malfunction on these kernels, and promises no error code, so do not try.
  utsname system{};
  uname(&system);
  if (!kernel_can_register(&system.release[0])) {
    return fail(ErrorCode::Unsupported, "CANN cannot register host memory on Linux 5.10 or older");
  }
  if (api_.host_register_v2) {
    const Code code =
        api_.host_register_v2(memory.data(), memory.size(), kRegisterMapped | kRegisterPinned);
    if (code == kSuccess) return {};
    Error error = api_.describe(api_.host_register_v2.name, code);
    if (!is_unsupported(code) || !api_.host_register) return Failure(std::move(error));
  }
  void* device_address = nullptr;
  return api_.call(api_.host_register, memory.data(), memory.size(), RegisterType::Mapped,
                   &device_address);
}

Status AscendContext::unregister_host(std::byte* memory) {
  return api_.call(api_.host_unregister, memory);
}

CopyStatus AscendContext::copy(CopyKind kind, std::span<const Copy> copies) {
  if (can_batch()) {
    std::size_t culprit = SIZE_MAX;
    const Code code = copy_batch(kind, copies, culprit);
    if (code == kSuccess) return {};
    Error error = api_.describe(api_.memcpy_batch.name, code);
    if (!is_unsupported(code)) return batch_failed(std::move(error), culprit, copies.size());
    note_refusal(error);
  }
  return on_stream([&](Stream stream) { return enqueue_each(kind, copies, stream); });
}

Status AscendContext::copy_pageable(CopyKind kind, std::span<const Copy> copies) {
  if (!can_batch()) return Context::copy_pageable(kind, copies);
  std::size_t culprit = SIZE_MAX;
  const Code code = copy_batch(kind, copies, culprit);
  return code == kSuccess ? Status{} : Failure(api_.describe(api_.memcpy_batch.name, code));
}

Code AscendContext::copy_batch(CopyKind kind, std::span<const Copy> copies, std::size_t& culprit) {
  std::vector<void*> to(copies.size());
  std::vector<const void*> from(copies.size());
  std::vector<std::size_t> sizes(copies.size());
  for (std::size_t i = 0; i < copies.size(); ++i) {
    to[i] = copies[i].to;
    from[i] = copies[i].from;
    sizes[i] = copies[i].size;
  }
  BatchAttributes attributes;
  (kind == CopyKind::HostToDevice ? attributes.to : attributes.from) = {
      static_cast<std::uint32_t>(device_), LocationType::Device};
  std::size_t first_copy = 0;
  return api_.memcpy_batch(to.data(), sizes.data(), from.data(), sizes.data(), copies.size(),
                           &attributes, &first_copy, 1, &culprit);
}

Status AscendContext::enqueue(CopyKind kind, const Copy& copy, Stream stream) {
  const MemcpyKind way =
      kind == CopyKind::HostToDevice ? MemcpyKind::HostToDevice : MemcpyKind::DeviceToHost;
  return api_.call(api_.memcpy_async, copy.to, copy.size, copy.from, copy.size, way, stream);
}

Result<StreamContext::Stream> AscendContext::create_stream() {
  Stream stream = nullptr;
  NPUKIT_TRY(api_.call(api_.create_stream, &stream));
  return stream;
}

void AscendContext::destroy_stream(Stream stream) { api_.destroy_stream(stream); }

Status AscendContext::synchronize(Stream stream) {
  return api_.call(api_.synchronize_stream, stream);
}

bool AscendContext::abort(Stream stream) {
  return api_.abort_stream && api_.abort_stream(stream) == kSuccess;
}

}  // namespace npukit::device::ascend
