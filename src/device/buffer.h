// Memory that is owed back to a runtime.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "device/runtime.h"

namespace npukit::device {

// The runtime must outlive it. Any thread may destroy it, also after the application has finalised
// the vendor's runtime, which has then taken the memory back itself.
class Buffer {
 public:
  static Result<Buffer> on_device(Runtime& runtime, int device, std::size_t size);
  static Result<Buffer> pinned(Runtime& runtime, int device, std::size_t size);
  // Owns only the registration: `memory` must stay mapped for as long.
  static Result<Buffer> registered(Runtime& runtime, int device, std::span<std::byte> memory);

  [[nodiscard]] std::byte* data() const { return memory_.get(); }
  [[nodiscard]] std::size_t size() const { return size_; }

  // Gives up pinned memory that the device may still be writing.
  void abandon();

 private:
  struct Release {
    Runtime* runtime;
    int device;
    Status (Context::*call)(std::byte*);
    void operator()(std::byte* memory) const;
  };

  Buffer(Release release, std::size_t size) : memory_(nullptr, release), size_(size) {}
  static Result<Buffer> acquire(Release release, std::size_t size,
                                const std::function<Result<std::byte*>(Context&)>& call);

  std::unique_ptr<std::byte, Release> memory_;
  std::size_t size_;
};

}  // namespace npukit::device
