// Values scattered over device memory, and an arena to copy them to. For tests and benchmarks.
#pragma once

#include <sys/shm.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <random>
#include <stdexcept>
#include <vector>

#include "device/buffer.h"
#include "store/core/copy/device_copier.h"

namespace npukit::test {

// System V shared memory, as the pool's arenas are.
class SharedMemory {
 public:
  explicit SharedMemory(std::size_t size) : size_(size) {
    const int id = shmget(IPC_PRIVATE, size, 0600);
    void* const address = shmat(id, nullptr, 0);
    shmctl(id, IPC_RMID, nullptr);
    if (address == reinterpret_cast<void*>(-1)) throw std::runtime_error("no shared memory");
    memory_.reset(static_cast<std::byte*>(address));
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return {memory_.get(), size_}; }

 private:
  struct Detach {
    void operator()(std::byte* memory) const { shmdt(memory); }
  };
  std::unique_ptr<std::byte, Detach> memory_;
  std::size_t size_;
};

// `items` values, each of the given pieces. A value is contiguous in the arena, and its pieces are
// shuffled over one device buffer.
class Workload {
 public:
  Workload(device::Runtime& runtime, int device, std::uint32_t items,
           const std::vector<std::size_t>& pieces, std::uint32_t seed = 1)
      : runtime_(runtime),
        device_(device),
        size_(items * std::accumulate(pieces.begin(), pieces.end(), std::size_t{0})),
        arena_(size_),
        buffer_(allocate()),
        random_(seed) {
    std::byte* pool = arena_.bytes().data();
    for (std::uint32_t item = 0; item < items; ++item) {
      for (const std::size_t size : pieces) {
        plan.push_back({.pool = pool, .size = size, .item = item});
        pool += size;
      }
    }
    std::vector<std::size_t> order(plan.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random_);
    std::byte* user = buffer_.data();
    for (const std::size_t index : order) {
      plan[index].user = user;
      user += plan[index].size;
    }
    arenas.push_back({arena_.bytes(), 0});
  }

  [[nodiscard]] std::size_t size() const { return size_; }

  // Fills the device buffer and the arena with new and different bytes.
  void scramble() {
    std::vector<std::byte> bytes(size_);
    fill(bytes);
    move(device::CopyKind::HostToDevice, {buffer_.data(), bytes.data(), size_});
    source_on_device_ = std::move(bytes);
    fill(arena_.bytes());
    source_in_pool_.assign(arena_.bytes().begin(), arena_.bytes().end());
  }

  // The items that do not now hold, on both sides, what their source held after scramble().
  [[nodiscard]] std::vector<std::uint32_t> wrong_items(store::Direction direction) const {
    std::vector<std::byte> on_device(size_);
    move(device::CopyKind::DeviceToHost, {on_device.data(), buffer_.data(), size_});
    std::vector<std::uint32_t> wrong;
    for (const store::Transfer& transfer : plan) {
      const std::ptrdiff_t offset = transfer.user - buffer_.data();
      const std::byte* const source = direction == store::Direction::ToPool
                                          ? &source_on_device_[offset]
                                          : &source_in_pool_[transfer.pool - arena_.bytes().data()];
      const bool right = std::memcmp(source, transfer.pool, transfer.size) == 0 &&
                         std::memcmp(source, &on_device[offset], transfer.size) == 0;
      if (!right && (wrong.empty() || wrong.back() != transfer.item))
        wrong.push_back(transfer.item);
    }
    return wrong;
  }

  std::vector<store::Transfer> plan;
  std::vector<store::DeviceCopier::Arena> arenas;

 private:
  [[nodiscard]] device::Buffer allocate() const {
    auto buffer = device::Buffer::on_device(runtime_, device_, size_);
    if (!buffer) throw std::runtime_error(buffer.error().message);
    return std::move(*buffer);
  }

  void move(device::CopyKind kind, const device::Copy& copy) const {
    const Status moved = runtime_.with_device(device_, [&](device::Context& context) {
      return context.copy(kind, {&copy, 1}).map_error([](const auto& failure) {
        return failure.error;
      });
    });
    if (!moved) throw std::runtime_error(moved.error().message);
  }

  // Repeats a random run whose length is prime, so that a misplaced piece shows.
  void fill(std::span<std::byte> bytes) {
    constexpr std::size_t kRun = 4099;
    for (std::byte& byte : bytes.first(std::min(kRun, bytes.size()))) byte = std::byte(random_());
    for (std::size_t done = kRun; done < bytes.size(); done *= 2) {
      std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
    }
  }

  device::Runtime& runtime_;
  int device_;
  std::size_t size_;
  SharedMemory arena_;
  device::Buffer buffer_;
  std::mt19937 random_;
  std::vector<std::byte> source_on_device_;
  std::vector<std::byte> source_in_pool_;
};

}  // namespace npukit::test
