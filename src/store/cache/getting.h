#pragma once

#include "store/cache/walk.h"

namespace npukit::store {

Statuses get_values(Cache& cache, std::span<const GetItem> items, const Located* located = nullptr);
Status get_value(Cache& cache, const GetItem& item);

// Lets a caller learn the values' sizes before it gets them. The two steps share one look-up beyond
// the pool's memory. The cache and the keys must outlive it.
class SizedGet {
 public:
  SizedGet(Cache& cache, Keys keys);

  // A miss has the size 0.
  [[nodiscard]] std::span<const std::uint64_t> sizes() const { return sizes_; }
  // Reads into host memory of those sizes. A key that has another value by now is SizeMismatch.
  [[nodiscard]] Statuses into(std::span<const Piece> buffers) const;

 private:
  Cache& cache_;
  Keys keys_;
  std::vector<std::uint64_t> sizes_;
  Located missing_;
};

}  // namespace npukit::store
