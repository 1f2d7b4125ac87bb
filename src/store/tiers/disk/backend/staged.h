#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "npukit/store.h"
#include "store/core/removal.h"

namespace npukit::store::disk {

struct Staged {
  std::string key;
  Digest digest;
  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
  WallTime put_at = 0;
  std::shared_ptr<char> buffer;  // It holds the value, padded with zeros.
  bool is_rewrite = false;       // The disk has had it before.
};

using StagedPtr = std::shared_ptr<const Staged>;

}  // namespace npukit::store::disk
