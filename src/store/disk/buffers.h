// Memory that is aligned for direct I/O.
#pragma once

#include <cstdint>
#include <memory>

namespace npukit::store::disk {

// Reuses buffers, since touching fresh pages costs more than filling them. Thread-safe.
class Buffers {
 public:
  // It keeps spare buffers only while they and those in use come to less than `keep_bytes`.
  explicit Buffers(std::uint64_t keep_bytes);

  // Room for `size` bytes and their padding, or null if the host has none. It may outlive this.
  std::shared_ptr<char> take(std::uint64_t size);
  // Gives the spare buffers back to the system, if none was taken for a while.
  void trim();

 private:
  struct Shelf;
  std::shared_ptr<Shelf> shelf_;
};

}  // namespace npukit::store::disk
