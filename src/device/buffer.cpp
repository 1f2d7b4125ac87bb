#include "device/buffer.h"

#include "base/errors.h"
#include "base/log.h"

namespace npukit::device {

Result<Buffer> Buffer::on_device(Runtime& runtime, int device, std::size_t size) {
  return acquire({&runtime, device, &Context::free}, size,
                 [&](Context& context) { return context.allocate(size); });
}

Result<Buffer> Buffer::pinned(Runtime& runtime, int device, std::size_t size) {
  return acquire({&runtime, device, &Context::free_pinned}, size,
                 [&](Context& context) { return context.allocate_pinned(size); });
}

Result<Buffer> Buffer::registered(Runtime& runtime, int device, std::span<std::byte> memory) {
  return acquire({&runtime, device, &Context::unregister_host}, memory.size(),
                 [&](Context& context) -> Result<std::byte*> {
                   NPUKIT_TRY(context.register_host(memory));
                   return memory.data();
                 });
}

Result<Buffer> Buffer::acquire(Release release, std::size_t size,
                               const std::function<Result<std::byte*>(Context&)>& call) {
  if (size == 0) return fail(ErrorCode::InvalidArgument, "a device buffer cannot be empty");
  Buffer buffer(release, size);
  NPUKIT_TRY(release.runtime->with_device(release.device, [&](Context& context) -> Status {
    NPUKIT_ASSIGN(std::byte* const memory, call(context));
    buffer.memory_.reset(memory);
    return {};
  }));
  return buffer;
}

void Buffer::abandon() {
  memory_.get_deleter().call = &Context::free_pinned_later;
  memory_.reset();
}

void Buffer::Release::operator()(std::byte* memory) const {
  const Status released =
      runtime->with_device(device, [&](Context& context) { return (context.*call)(memory); });
  // Closed means that the process is exiting, and the logger may be gone.
  if (!released && released.error().code != ErrorCode::Closed) {
    log(LogLevel::Debug, "a buffer was not released: {}", released.error().message);
  }
}

}  // namespace npukit::device
