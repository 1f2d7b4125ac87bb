#include "hold/filler.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "base/errors.h"
#include "base/size.h"
#include "device/scope_exit.h"
#include "topology/memory.h"

namespace npukit::hold {
namespace {

// Both vendors hand out large allocations in pages of this size.
constexpr std::uint64_t kDevicePageBytes = 2 * kMiB;
constexpr std::uint64_t kMaxChunks = 65536;
// What a hold that is waiting for more leaves to the host's other processes.
constexpr std::uint64_t kHostReserveBytes = 256 * kMiB;
constexpr std::size_t kCommitStepBytes = 8 * kMiB;
constexpr std::size_t kSmallestPageBytes = 4 * kKiB;

std::uint64_t excess(std::uint64_t value, std::uint64_t limit) {
  return value - std::min(value, limit);
}

Failure stopped() { return fail(ErrorCode::Closed, "released before it was full"); }

}  // namespace

Filler::Filler(device::Runtime& runtime, int device, const HoldOptions& options,
               std::stop_token stop, std::function<void(const Figures&)> on_progress)
    : runtime_(runtime),
      device_(device),
      options_(options),
      stop_(std::move(stop)),
      on_progress_(std::move(on_progress)) {
  if (options.amount.kind == HoldAmount::Kind::Bytes)
    figures_.requested_bytes = options.amount.bytes;
  on_progress_(figures_);
}

Status Filler::size_request() {
  const HoldAmount& amount = options_.amount;
  if (amount.kind == HoldAmount::Kind::Percent) {
    const auto total = static_cast<double>(figures_.memory.total_bytes);
    figures_.requested_bytes = static_cast<std::uint64_t>(total * amount.percent / 100);
  } else if (leaves()) {
    if (figures_.memory.free_bytes < amount.bytes && chunks_.empty()) {
      return fail(ErrorCode::OutOfMemory, "only {} is free, so {} cannot be left",
                  format_size(figures_.memory.free_bytes), format_size(amount.bytes));
    }
    figures_.requested_bytes = figures_.held_bytes + surplus();
  }
  on_progress_(figures_);
  if (figures_.requested_bytes / options_.chunk_bytes > kMaxChunks) {
    return fail(ErrorCode::InvalidArgument, "{} would take over {} chunks of {}: use larger ones",
                format_size(figures_.requested_bytes), kMaxChunks,
                format_size(options_.chunk_bytes));
  }
  return {};
}

Status Filler::look() {
  NPUKIT_TRY(refresh());
  NPUKIT_TRY(size_request());
  if (figures_.requested_bytes <= figures_.held_bytes + figures_.memory.free_bytes) return {};
  return fail(ErrorCode::OutOfMemory, "only {} is free", format_size(figures_.memory.free_bytes));
}

Status Filler::take() {
  NPUKIT_TRY(refresh());
  const device::ScopeExit remember([&] { least_free_bytes_ = figures_.memory.free_bytes; });
  NPUKIT_TRY(size_request());
  Status taken =
      runtime_.is_accelerator() ? take_up_to(figures_.requested_bytes) : take_from_host();
  if (!leaves()) return taken;
  // A device never gives away quite all that it calls free.
  const bool short_of_memory = !taken && taken.error().code == ErrorCode::OutOfMemory;
  if (short_of_memory && surplus() < 2 * kDevicePageBytes) taken = {};
  if (taken && runtime_.is_accelerator()) taken = give_back_excess();
  if (taken) figures_.requested_bytes = figures_.held_bytes;
  on_progress_(figures_);
  return taken;
}

bool Filler::could_fit() const {
  const std::uint64_t total = figures_.memory.total_bytes;
  // A device can be too full to be opened, and then its size is not known.
  return total == 0 || (leaves() ? options_.amount.bytes : figures_.requested_bytes) <= total;
}

bool Filler::has_gained_memory() {
  if (!refresh()) return false;
  least_free_bytes_ = std::min(least_free_bytes_, figures_.memory.free_bytes);
  return figures_.memory.free_bytes >= least_free_bytes_ + kDevicePageBytes;
}

Status Filler::free_all() {
  Status outcome;
  while (!chunks_.empty()) device::keep_first_failure(outcome, free_last_chunk());
  if (figures_.memory.total_bytes != 0) (void)refresh();
  return outcome;
}

Status Filler::refresh() {
  return runtime_.with_device(device_, [&](device::Context& context) -> Status {
    NPUKIT_ASSIGN(figures_.memory, context.memory_info());
    on_progress_(figures_);
    return {};
  });
}

Status Filler::take_up_to(std::uint64_t target) {
  std::uint64_t step = options_.chunk_bytes;
  while (figures_.held_bytes < target) {
    if (stop_.stop_requested()) return stopped();
    std::uint64_t size = std::min(step, target - figures_.held_bytes);
    // Allocations cost more than their size, and others allocate too, so look again each time.
    if (leaves()) size = std::min(size, surplus());
    if (size == 0) break;
    if (Status added = add_chunk(size); added) {
      NPUKIT_TRY(refresh());
    } else if (added.error().code != ErrorCode::OutOfMemory || size <= kDevicePageBytes) {
      return added;
    } else {
      step = round_up(size / 2, kDevicePageBytes);
    }
  }
  return {};
}

// Other processes would be killed for the host's last pages, so it is never drained.
Status Filler::take_from_host() {
  const Status fits = topology::require_memory(figures_.requested_bytes - figures_.held_bytes);
  if (fits) return take_up_to(figures_.requested_bytes);
  if (options_.wait && could_fit()) {
    const std::uint64_t spare = excess(figures_.memory.free_bytes, kHostReserveBytes);
    NPUKIT_TRY(take_up_to(std::min(figures_.held_bytes + spare, figures_.requested_bytes)));
  }
  return figures_.held_bytes == figures_.requested_bytes ? Status{} : fits;
}

// The last chunk's overhead may have eaten into what was to be left.
Status Filler::give_back_excess() {
  const std::uint64_t owed = excess(options_.amount.bytes, figures_.memory.free_bytes);
  if (owed == 0 || owed > 2 * kDevicePageBytes || chunks_.empty()) return {};
  const std::uint64_t smaller = excess(chunks_.back().size(), round_up(owed, kDevicePageBytes));
  NPUKIT_TRY(free_last_chunk());
  if (smaller != 0) NPUKIT_TRY(add_chunk(smaller));
  return refresh();
}

Status Filler::add_chunk(std::uint64_t size) {
  NPUKIT_TRY(runtime_.with_device(device_, [&](device::Context& context) -> Status {
    NPUKIT_ASSIGN(std::byte* const memory, context.allocate(size));
    chunks_.emplace_back(memory, size);
    return {};
  }));
  figures_.held_bytes += size;
  if (runtime_.is_accelerator()) return {};
  Status resident = make_resident(chunks_.back());
  if (!resident) (void)free_last_chunk();
  return resident;
}

// A chunk that cannot be freed is dropped all the same: closing the device is its last chance.
Status Filler::free_last_chunk() {
  const std::span<std::byte> chunk = chunks_.back();
  chunks_.pop_back();
  figures_.held_bytes -= chunk.size();
  on_progress_(figures_);
  return device::try_twice([&] {
    return runtime_.with_device(
        device_, [&](device::Context& context) { return context.free(chunk.data()); });
  });
}

Status Filler::make_resident(std::span<std::byte> chunk) {
  madvise(chunk.data(), chunk.size(), MADV_DONTFORK);
  madvise(chunk.data(), chunk.size(), MADV_DONTDUMP);
  madvise(chunk.data(), chunk.size(), MADV_HUGEPAGE);
  for (std::size_t start = 0; start < chunk.size(); start += kCommitStepBytes) {
    if (stop_.stop_requested()) return stopped();
    const auto part = chunk.subspan(start, std::min(kCommitStepBytes, chunk.size() - start));
    // Another process may be filling too.
    NPUKIT_TRY(topology::require_memory(part.size()));
    // The pages differ, and none is zero, so that no kernel or hypervisor can merge them.
    for (std::size_t at = 0; at < part.size(); at += kSmallestPageBytes) {
      const auto mark = ~reinterpret_cast<std::uintptr_t>(&part[at]);
      std::memcpy(&part[at], &mark, std::min(sizeof mark, part.size() - at));
    }
  }
  // It keeps them out of swap, where the locked-memory limit allows.
  mlock(chunk.data(), chunk.size());
  return {};
}

std::uint64_t Filler::surplus() const {
  return excess(figures_.memory.free_bytes, options_.amount.bytes);
}

}  // namespace npukit::hold
