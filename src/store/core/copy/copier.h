#pragma once

#include "base/errors.h"
#include "store/core/copy/buffer.h"
#include "store/core/copy/device_copier.h"
#include "store/core/copy/host_copier.h"

namespace npukit::store {

// It is thread-safe. A forked child must neither use nor destroy it.
struct Copier {
  // Returns the device that holds an item's pieces, or nothing for host memory.
  template <typename Item>
  Result<std::optional<int>> device_of(const Item& item) {
    if (item.memory == Memory::Host) return std::nullopt;
    std::optional<std::optional<int>> common;
    for (const auto& piece : item.pieces) {
      if (piece.size == 0) continue;
      if (item.memory != Memory::Checked) return device.locate(piece.data, item.memory);
      NPUKIT_ASSIGN(const auto found, device.locate(piece.data, Memory::Auto));
      if (common.value_or(found) != found) {
        return fail(ErrorCode::InvalidArgument,
                    "the pieces of one value must be all in host memory or all on one device");
      }
      common.emplace(found);
    }
    return common.value_or(std::nullopt);
  }

  HostCopier host;
  DeviceCopier device{host};
  SpareBuffers spare_buffers;
};

}  // namespace npukit::store
