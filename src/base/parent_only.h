// Descriptors that a forked child must not keep: it would hold its parent's locks and connections.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <set>

#include "base/file.h"

namespace npukit {

// A child closes every descriptor listed here. Open and list one, or unlist and close it, under the
// mutex, which no fork interrupts.
struct ParentOnly {
  // Rises in a child, once get() has been called.
  static inline std::atomic<std::uint32_t> forks{0};

  std::mutex mutex;
  std::set<FileDescriptor*> files;

  static ParentOnly& get() {
    // Never destroyed: another static's destructor may close a descriptor.
    static ParentOnly& instance = *[] {
      pthread_atfork([] { get().mutex.lock(); }, [] { get().mutex.unlock(); }, in_child);
      return std::make_unique<ParentOnly>().release();
    }();
    return instance;
  }

 private:
  static void in_child() {
    for (FileDescriptor* file : get().files) file->close();
    forks.fetch_add(1, std::memory_order_relaxed);
    get().mutex.unlock();
  }
};

}  // namespace npukit
