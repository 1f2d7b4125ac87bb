// Copies between host buffers with streaming stores, and with helper threads for large plans.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "store/core/copy/transfer.h"

namespace npukit::store {

class CopyThreads;

// It is thread-safe. It does not survive a fork: the child must not use or destroy it.
class HostCopier {
 public:
  HostCopier();
  ~HostCopier();

  // When it returns, the bytes are fenced: a release store publishes them to other cores, and a
  // device may read them. Helpers run on `numa_node` if this process is allowed there.
  void copy(Direction direction, std::span<const Transfer> plan, int numa_node);

 private:
  CopyThreads& helpers_for(int numa_node);

  std::mutex mutex_;
  std::map<int, std::unique_ptr<CopyThreads>> helpers_by_node_;
};

}  // namespace npukit::store
