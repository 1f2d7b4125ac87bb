// What a forked child must not take over: it would hold its parent's locks and connections.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/file.h"

namespace npukit {

namespace detail {
extern std::atomic<std::uint32_t> forks;
}

// Rises in a forked child.
inline std::uint32_t fork_count() { return detail::forks.load(std::memory_order_relaxed); }

// Owns a descriptor that is closed in a forked child. It never has the number of a closed standard
// stream, where the next message would be written to it.
class ParentDescriptor {
 public:
  // `open` gives a descriptor, or -1 and errno, which is still set on return. Forks wait for it.
  static ParentDescriptor from(const std::function<int()>& open);
  // The same, for a file that takes OFD locks. They end with this object, or with the process.
  static ParentDescriptor for_locks(const std::function<int()>& open);

  [[nodiscard]] int get() const { return file_ ? file_->get() : -1; }
  explicit operator bool() const { return get() >= 0; }

 private:
  struct Close {
    void operator()(FileDescriptor* file) const;
    bool has_locks;
  };
  std::unique_ptr<FileDescriptor, Close> file_;
};

}  // namespace npukit
