// Divides a call's items into frames, and its bytes between streams.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "store/core/transport/wire.h"

namespace npukit::store::transport {

// Less than this is not worth waking another thread for.
inline constexpr std::uint64_t kMinShareBytes = 512 << 10;
// Bounds what one request pins or reserves, and lets a fast stream take over from a slow one.
inline constexpr std::uint64_t kMaxShareBytes = 16 << 20;

// This is an item of a call, or a stripe of one.
struct Part {
  std::size_t item = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};

// A batch travels in one request.
using Batch = std::vector<Part>;

struct Batches {
  std::vector<Batch> list;
  unsigned streams = 1;
};

enum class Striping { Off, On };

// The parts keep their order.
inline Batches divide(std::span<const Part> items, unsigned max_streams, Striping striping) {
  std::uint64_t total = 0;
  for (const Part& item : items) total += item.length;
  const std::uint64_t streams = std::clamp<std::uint64_t>(total / kMinShareBytes, 1, max_streams);
  const std::uint64_t share =
      std::clamp((total + streams - 1) / streams, kMinShareBytes, kMaxShareBytes);

  Batches batches;
  std::uint64_t filled = 0;
  const auto add = [&](const Part& part) {
    if (batches.list.empty() || batches.list.back().size() == kMaxFrameItems ||
        (filled != 0 && filled + part.length / 2 > share)) {
      batches.list.emplace_back();
      filled = 0;
    }
    batches.list.back().push_back(part);
    filled += part.length;
  };
  for (const Part& item : items) {
    const bool is_striped = striping == Striping::On && streams > 1 && item.length > share;
    const std::uint64_t stripes = is_striped ? (item.length + share - 1) / share : 1;
    const std::uint64_t stripe = (item.length + stripes - 1) / stripes;
    for (std::uint64_t i = 0; i < stripes; ++i) {
      add({item.item, i * stripe, std::min(stripe, item.length - i * stripe)});
    }
  }
  batches.streams = std::clamp<std::size_t>(batches.list.size(), 1, streams);
  return batches;
}

}  // namespace npukit::store::transport
