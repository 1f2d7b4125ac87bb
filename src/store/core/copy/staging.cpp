#include "store/core/copy/staging.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#include "base/errors.h"
#include "base/size.h"
#include "device/own_threads.h"
#include "store/core/copy/copy_threads.h"
#include "store/core/copy/host_copier.h"

namespace npukit::store {
namespace {

// A slot stays in the cache, and is too small for HostCopier to use helpers of its own.
constexpr std::size_t kSlotBytes = 512 * kKiB;
// Two overlap the copies even on one core. More let the host keep up with a fast link.
constexpr std::size_t kMinSlots = 2;
constexpr std::size_t kMaxSlots = 4;
// The first chunk's first copy and the last chunk's second overlap nothing, so a plan should have
// many chunks, as long as each is worth a call to the runtime.
constexpr std::size_t kWantedChunks = 16;
constexpr std::size_t kMinChunkBytes = 256 * kKiB;

using Chunk = std::vector<Transfer>;

std::vector<Chunk> cut_into_chunks(std::span<const Transfer> plan) {
  std::size_t total = 0;
  for (const Transfer& transfer : plan) total += transfer.size;
  const std::size_t chunk_bytes = std::clamp<std::size_t>(round_up(total / kWantedChunks, 4 * kKiB),
                                                          kMinChunkBytes, kSlotBytes);

  std::vector<Chunk> chunks;
  std::size_t space = 0;
  for (Transfer rest : plan) {
    while (rest.size > 0) {
      if (space == 0 || chunks.back().size() == device::kMaxBatchCopies) {
        chunks.emplace_back();
        space = chunk_bytes;
      }
      Transfer& part = chunks.back().emplace_back(rest);
      part.size = std::min(rest.size, space);
      rest.user += part.size;
      rest.pool += part.size;
      rest.size -= part.size;
      space -= part.size;
    }
  }
  return chunks;
}

class Pipeline {
 public:
  Pipeline(HostCopier& host, Direction direction, std::span<const Transfer> plan, int numa_node,
           FaultList& faults)
      : host_(host),
        direction_(direction),
        numa_node_(numa_node),
        faults_(faults),
        chunks_(cut_into_chunks(plan)) {}

  [[nodiscard]] std::size_t chunk_count() const { return chunks_.size(); }
  // The device may still touch a slot.
  [[nodiscard]] bool stuck() const { return stuck_; }

  // Takes chunks until none is left.
  void work(device::Context& context, std::byte* slot) {
    while (const Chunk* chunk = next_chunk()) {
      if (const Status stopped = pass_through(context, *chunk, slot); !stopped) {
        stuck_ = true;
        fail_the_rest(stopped.error());
      }
    }
  }

  void fail_the_rest(const Error& error) {
    while (const Chunk* chunk = next_chunk()) faults_.add(*chunk, error);
  }

 private:
  const Chunk* next_chunk() {
    const std::size_t index = next_.fetch_add(1, std::memory_order_relaxed);
    return index < chunks_.size() ? &chunks_[index] : nullptr;
  }

  Status pass_through(device::Context& context, const Chunk& chunk, std::byte* slot) {
    std::vector<Transfer> device_side = chunk;
    std::vector<Transfer> host_side;
    for (Transfer& transfer : device_side) {
      Transfer* const last = host_side.empty() ? nullptr : &host_side.back();
      if (last != nullptr && last->item == transfer.item &&
          last->pool + last->size == transfer.pool) {
        last->size += transfer.size;
      } else {
        host_side.emplace_back(transfer).user = slot;
      }
      transfer.pool = slot;
      slot += transfer.size;
    }

    if (direction_ == Direction::FromPool) {
      // These are no streaming stores, since the slot is about to be read and then filled again.
      for (const Transfer& part : host_side) std::memcpy(part.user, part.pool, part.size);
    }
    NPUKIT_TRY(copy_in_batches(context, direction_, device_side, false, faults_));
    if (direction_ == Direction::ToPool) {
      faults_.drop_failed(host_side);
      host_.copy(direction_, host_side, numa_node_);
    }
    return {};
  }

  HostCopier& host_;
  const Direction direction_;
  const int numa_node_;
  FaultList& faults_;
  const std::vector<Chunk> chunks_;
  std::atomic<std::size_t> next_{0};
  std::atomic<bool> stuck_{false};
};

}  // namespace

Staging::Staging(HostCopier& host) : host_(host) {}
Staging::~Staging() = default;

Status Staging::prepare(device::Runtime& runtime, int device) {
  NPUKIT_ASSIGN(device::Buffer ring, take_ring(runtime, device));
  keep_ring(device, std::move(ring));
  return {};
}

void Staging::copy(device::Runtime& runtime, int device, Direction direction,
                   std::span<const Transfer> plan, int numa_node, FaultList& faults) {
  auto ring = take_ring(runtime, device);
  if (!ring) {
    faults.add(plan, ring.error());
    return;
  }
  Pipeline pipeline(host_, direction, plan, numa_node, faults);
  const std::thread::id caller = std::this_thread::get_id();
  std::atomic<std::size_t> next_slot{0};
  const auto work = [&] {
    const bool is_helper = std::this_thread::get_id() != caller;
    if (is_helper) device::mark_own_thread();
    const Status entered = runtime.with_device(device, [&](device::Context& context) -> Status {
      pipeline.work(context, ring->data() + next_slot++ * kSlotBytes);
      return {};
    });
    if (!entered && !is_helper) pipeline.fail_the_rest(entered.error());
  };
  helpers_->share(std::ref(work), std::min(slots_, pipeline.chunk_count()) - 1);
  pipeline.stuck() ? ring->abandon() : keep_ring(device, std::move(*ring));
}

Result<device::Buffer> Staging::take_ring(device::Runtime& runtime, int device) {
  {
    const std::scoped_lock lock(mutex_);
    if (!helpers_) {
      const CpuSet cpus = allowed_cpus();
      slots_ = std::clamp(cpus.size(), kMinSlots, kMaxSlots);
      helpers_ = std::make_unique<CopyThreads>(cpus, slots_ - 1);
    }
    if (auto& idle = idle_rings_[device]; !idle.empty()) {
      device::Buffer ring = std::move(idle.back());
      idle.pop_back();
      return ring;
    }
  }
  return device::Buffer::pinned(runtime, device, slots_ * kSlotBytes);
}

void Staging::keep_ring(int device, device::Buffer ring) {
  const std::scoped_lock lock(mutex_);
  idle_rings_[device].push_back(std::move(ring));
}

}  // namespace npukit::store
