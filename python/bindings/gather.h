// Hands the calls on buffers that are gathered on their device to npukit._gather.
#pragma once

#include <functional>

#include "paged.h"
#include "store/core/copy/transfer.h"

namespace npukit::python {

using KeyViews = std::span<const std::string_view>;
using CopyBlocks = std::function<std::vector<Status>(Store&, KeyViews, std::span<const Block>)>;

bool is_gathered(const HeldBuffers& buffers);

// Gives the results that `copy` would, but calls it for parts of the batch, from any thread.
std::vector<Status> copy_gathered(std::shared_ptr<Store> store, KeyViews keys,
                                  const HeldBuffers& buffers, std::span<const Block> blocks,
                                  store::Direction direction, CopyBlocks copy);

}  // namespace npukit::python
