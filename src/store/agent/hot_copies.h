// Keeps copies of the values that this host reads from others again and again.
#pragma once

#include <deque>

#include "store/agent/value_copier.h"

namespace npukit::store {

// One thread uses it.
class HotCopies {
 public:
  HotCopies(Pool& pool, Backend& host, ValueCopier& copier)
      : pool_(pool), host_(host), copier_(copier) {}

  // Copies the latest put of each key that the host lacks, for as long as they fit in `bytes`.
  void add(Keys keys, std::uint64_t bytes);
  // Serves the pool's queue of hot keys until it is stopped.
  void run(const std::stop_token& stop);

 private:
  struct Copy {
    std::string key;
    WallTime put_at;  // Unlike a serial, it outlasts a stay on disk.
  };

  void copy(std::span<const ValueCopier::Original> originals, Keys keys, ValueCopier::Older older,
            WallTime began);
  void forget_gone();
  void follow_later_puts();

  Pool& pool_;
  Backend& host_;
  ValueCopier& copier_;
  std::deque<Copy> copies_;
  std::uint64_t bytes_ = 0;  // The copies take this much memory.
};

}  // namespace npukit::store
