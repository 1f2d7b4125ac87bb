// Everything that one process holds for one Store.
#pragma once

#include <memory>

#include "base/errors.h"
#include "npukit/store.h"
#include "store/cluster/buffer.h"
#include "store/cluster/links.h"
#include "store/copy/device_copier.h"
#include "store/copy/host_copier.h"
#include "store/pool/arenas.h"
#include "store/pool/attachment.h"

namespace npukit::store {

// The most keys that one step of a batch pins, or reserves under one hold of the lock.
inline constexpr std::size_t kStepKeys = 4096;

bool asks_to_keep(const StoreOptions& options);

// A forked child must neither use nor destroy its parent's Session, whose threads and locks it does
// not have. The shared_ptr from open() sees to the second.
class Session : public std::enable_shared_from_this<Session> {
 public:
  static Result<std::shared_ptr<Session>> open(const StoreOptions& options,
                                               AttachOptions::Mode mode);
  Session(std::unique_ptr<Attachment> attached, const StoreOptions& options);

  [[nodiscard]] bool inherited() const { return fork_count_ != fork_count(); }
  Status lend(std::optional<std::uint64_t> bytes, std::optional<int> device);

  static constexpr std::uint64_t kFirstForeignSerial = std::uint64_t{1} << 62;
  // A serial, like an entry's, for a value that is in no arena. NoSpace once 4 EiB have had one.
  [[nodiscard]] Result<std::uint64_t> foreign_serial(std::uint64_t size) const;

  // The device that holds an item's pieces, or nothing for host memory.
  template <typename Item>
  Result<std::optional<int>> locate(const Item& item) {
    if (item.memory == Memory::Host) return std::nullopt;
    std::optional<std::optional<int>> place;
    for (const auto& piece : item.pieces) {
      if (piece.size == 0) continue;
      if (item.memory != Memory::Checked) return device_copier.locate(piece.data, item.memory);
      NPUKIT_ASSIGN(const auto device, device_copier.locate(piece.data, Memory::Auto));
      if (place.value_or(device) != device) {
        return fail(ErrorCode::InvalidArgument,
                    "the pieces of one value must be all in host memory or all on one device");
      }
      place.emplace(device);
    }
    return place.value_or(std::nullopt);
  }

  const std::unique_ptr<Attachment> attachment;
  Index& index;
  const std::chrono::milliseconds timeout;
  std::atomic<int> numa_node;  // Where this client's values go, if there is room.
  std::atomic<bool> warned_of_memory{false};
  ArenaMappings arenas;
  HeldPins held_pins;
  HostCopier host_copier;
  DeviceCopier device_copier;
  const Meter meter;
  Links links;
  SpareBuffers spare_buffers;

 private:
  const std::uint32_t fork_count_ = fork_count();
};

}  // namespace npukit::store
