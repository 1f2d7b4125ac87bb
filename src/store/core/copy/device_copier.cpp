#include "store/core/copy/device_copier.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/errors.h"
#include "base/log.h"
#include "base/size.h"
#include "device/buffer.h"
#include "device/runtime.h"
#include "store/core/copy/device_batch.h"
#include "store/core/copy/staging.h"

namespace npukit::store {

struct DeviceCopier::State {
  // Registering 40 GB takes seconds, so each arena has its own lock.
  struct Registration {
    std::mutex mutex;
    bool tried = false;
    std::optional<device::Buffer> buffer;
    Arena latest;  // A thread that has an older version must not register that.
  };

  State(HostCopier& host, device::Runtime* given) : given_runtime(given), staging(host) {}

  [[nodiscard]] Result<device::Runtime*> runtime() const {
    return given_runtime != nullptr ? given_runtime : device::default_runtime();
  }

  // A registration keeps the pages that it found. After a resize it would hold memory that was
  // given back, and lead the device to pages that are no longer the pool's. So this ends those of
  // the arenas that have changed. The others last as long as the returned lock is held.
  std::shared_lock<std::shared_mutex> follow_resizes(std::span<const Arena> arenas) {
    const auto is_new = [this](const Arena& arena) { return arena.version > version.load(); };
    if (std::ranges::any_of(arenas, is_new)) {
      const std::scoped_lock no_copies(in_use);
      std::uint64_t newest = version.load();
      for (const Arena& arena : arenas) {
        if (!is_new(arena)) continue;
        Registration& registration = registrations[arena.memory.data()];
        registration.buffer.reset();
        registration.tried = false;
        registration.latest = arena;
        newest = std::max(newest, arena.version);
      }
      version = newest;
    }
    return std::shared_lock(in_use);
  }

  // Asks the runtime the first time, and remembers a refusal too.
  bool is_registered(device::Runtime& owner, int device, const Arena& given) {
    if (given.memory.empty()) return false;
    std::unique_lock table_lock(mutex);
    Registration& registration = registrations[given.memory.data()];
    table_lock.unlock();
    const auto arena = given.version == 0 ? given.memory : registration.latest.memory;
    if (arena.empty()) return false;

    const std::scoped_lock lock(registration.mutex);
    if (!std::exchange(registration.tried, true)) {
      if (auto buffer = device::Buffer::registered(owner, device, arena)) {
        registration.buffer = std::move(*buffer);
        if (given.registered != nullptr) given.registered->store(1);
      } else {
        log(LogLevel::Info, "device copies to an arena of {} are staged: {}",
            format_size(arena.size()), buffer.error().message);
      }
    }
    return registration.buffer.has_value();
  }

  device::Runtime* const given_runtime;
  Staging staging;
  std::shared_mutex in_use;
  std::atomic<std::uint64_t> version{0};
  std::atomic<bool> was_refused{false};
  std::mutex mutex;
  std::map<const std::byte*, Registration> registrations;
};

DeviceCopier::DeviceCopier(HostCopier& host) : state_(std::make_unique<State>(host, nullptr)) {}

DeviceCopier::DeviceCopier(HostCopier& host, device::Runtime& runtime)
    : state_(std::make_unique<State>(host, &runtime)) {}

DeviceCopier::~DeviceCopier() = default;

Result<std::optional<int>> DeviceCopier::locate(const void* pointer, Memory memory) {
  NPUKIT_ASSIGN(device::Runtime* const runtime, state_->runtime());
  if (!runtime->is_accelerator()) return std::nullopt;
  NPUKIT_ASSIGN(const std::optional<int> device, runtime->device_of(pointer));
  if (!device && memory == Memory::Device) {
    return fail(ErrorCode::InvalidArgument,
                "{} was passed as device memory, but it is not on any {} device", pointer,
                runtime->name());
  }
  return device;
}

std::vector<DeviceCopier::Fault> DeviceCopier::copy(int device, Direction direction,
                                                    std::span<const Transfer> plan,
                                                    std::span<const Arena> arenas) {
  if (plan.empty()) return {};
  FaultList faults;
  const Status entered = state_->runtime().and_then([&](device::Runtime* runtime) {
    return runtime->with_device(device, [&](device::Context& context) -> Status {
      const auto in_use = state_->follow_resizes(arenas);
      const bool pageable = context.prefers_pageable();
      std::vector<std::optional<bool>> is_direct(arenas.size());
      std::vector<Transfer> direct;
      std::vector<Transfer> staged;
      for (const Transfer& transfer : plan) {
        const Arena& arena = arenas[transfer.arena];
        auto& known = is_direct[transfer.arena];
        if (!known) {
          known = pageable ? !arena.memory.empty() : state_->is_registered(*runtime, device, arena);
        }
        (*known ? direct : staged).push_back(transfer);
      }
      if (pageable) {
        const Status copied =
            copy_to_pageable(context, direction, std::exchange(direct, {}), staged);
        if (!copied && !state_->was_refused.exchange(true)) {
          log(LogLevel::Info, "a refused batch is staged: {}", copied.error().message);
        }
      }
      if (const Status stopped = copy_in_batches(context, direction, direct, true, faults);
          !stopped) {
        faults.add(staged, stopped.error());
      } else if (!staged.empty()) {
        state_->staging.copy(*runtime, device, direction, staged,
                             arenas[staged.front().arena].numa_node, faults);
      }
      return {};
    });
  });
  if (!entered) faults.add(plan, entered.error());
  return faults.take();
}

Status DeviceCopier::prepare(int device, std::span<const Arena> arenas) {
  NPUKIT_ASSIGN(device::Runtime* const runtime, state_->runtime());
  if (!runtime->is_accelerator()) return {};
  return runtime->with_device(device, [&](device::Context& context) -> Status {
    if (context.prefers_pageable()) return state_->staging.prepare(*runtime, device);
    const auto in_use = state_->follow_resizes(arenas);
    const auto refused = std::ranges::count_if(arenas, [&](const Arena& arena) {
      return !arena.memory.empty() && !state_->is_registered(*runtime, device, arena);
    });
    return refused == 0 ? Status{} : state_->staging.prepare(*runtime, device);
  });
}

}  // namespace npukit::store
