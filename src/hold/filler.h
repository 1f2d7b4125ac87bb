// Taking one device's memory, chunk by chunk.
#pragma once

#include <functional>
#include <span>
#include <stop_token>
#include <vector>

#include "device/runtime.h"
#include "npukit/hold.h"

namespace npukit::hold {

// For one thread at a time. Its owner must call free_all().
class Filler {
 public:
  struct Figures {
    std::uint64_t requested_bytes = 0;
    std::uint64_t held_bytes = 0;
    device::MemoryInfo memory;
  };

  // `on_progress` is called whenever the figures may have changed.
  Filler(device::Runtime& runtime, int device, const HoldOptions& options, std::stop_token stop,
         std::function<void(const Figures&)> on_progress);

  // Allocates nothing. OutOfMemory unless the device reports enough free memory for take().
  Status look();
  // Takes what is missing, or as much of it as there is: then the error is OutOfMemory. It is
  // Closed after a stop request.
  Status take();
  // After OutOfMemory: whether memory that others free could make up for it.
  [[nodiscard]] bool could_fit() const;
  // Whether the device has noticeably more free memory than when take() last ended.
  bool has_gained_memory();
  Status free_all();
  [[nodiscard]] const Figures& figures() const { return figures_; }

 private:
  Status refresh();
  Status size_request();
  Status take_up_to(std::uint64_t target);
  Status take_from_host();
  Status give_back_excess();
  Status add_chunk(std::uint64_t size);
  Status free_last_chunk();
  Status make_resident(std::span<std::byte> chunk);
  [[nodiscard]] std::uint64_t surplus() const;
  [[nodiscard]] bool leaves() const { return options_.amount.kind == HoldAmount::Kind::Leave; }

  device::Runtime& runtime_;
  const int device_;
  const HoldOptions& options_;
  const std::stop_token stop_;
  const std::function<void(const Figures&)> on_progress_;
  Figures figures_;
  std::uint64_t least_free_bytes_ = 0;  // Since take() last ended.
  std::vector<std::span<std::byte>> chunks_;
};

}  // namespace npukit::hold
