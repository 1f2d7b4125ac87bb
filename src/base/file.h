// File descriptors and whole-file reads.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "npukit/error.h"

namespace npukit {

// Owns a descriptor. A negative one means none.
class FileDescriptor {
 public:
  explicit FileDescriptor(int descriptor = -1) : descriptor_(descriptor) {}
  FileDescriptor(FileDescriptor&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~FileDescriptor() { close(); }

  void close();
  [[nodiscard]] int get() const { return descriptor_; }
  explicit operator bool() const { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

// These read to the end, so they suit pipes, /proc and /sys too, but stop soon after `limit` bytes.
// `name` is for the error message.
Result<std::string> read_all(int descriptor, const std::string& name, std::size_t limit = SIZE_MAX);
Result<std::string> read_file(const std::string& path, std::size_t limit = SIZE_MAX);

Status write_all(int descriptor, const std::string& name, std::string_view content);

}  // namespace npukit
