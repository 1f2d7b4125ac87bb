#pragma once

#include <span>
#include <thread>
#include <vector>

#include "store/tiers/disk/backend/buffers.h"
#include "store/tiers/disk/backend/catalog.h"

namespace npukit::store::disk {

class Stager {
 public:
  Stager(Catalog& catalog, Backend& memory, Buffers& buffers)
      : catalog_(catalog), memory_(memory), buffers_(buffers) {}

  // The threads run until the catalog is closed.
  void start();
  // The catalog must have set space aside for these keys.
  void stage(std::span<const PendingWrite> batch);

 private:
  // Returns false, having done nothing, if a put has revoked the pin.
  bool stage_one(const PendingWrite& pending, std::optional<Held> found);

  Catalog& catalog_;
  Backend& memory_;
  Buffers& buffers_;
  std::vector<std::jthread> threads_;
};

}  // namespace npukit::store::disk
