#include <algorithm>
#include <cstring>
#include <random>

#include "base/errors.h"
#include "base/size.h"
#include "cli/doctor/checks.h"
#include "device/buffer.h"
#include "npukit/store.h"

namespace npukit::cli::doctor {
namespace {

using device::Buffer;
using device::CopyKind;
using Bytes = std::span<std::byte>;

// As many pieces as one batch call may have.
constexpr std::size_t kPieceBytes = 4 * kKiB;
constexpr std::size_t kTestBytes = device::kMaxBatchCopies * kPieceBytes;
constexpr int kRounds = 3;

// Where the piece numbered `index` goes in a scattered copy. An odd factor makes it a permutation.
std::size_t scattered_offset(std::size_t index) {
  return (index * 1237 + 1) * kPieceBytes % kTestBytes;
}

// The best speed of some runs, in bytes a second.
class Speed {
 public:
  template <typename Step>
  Status time(const Step& step) {
    const auto start = std::chrono::steady_clock::now();
    NPUKIT_TRY(step());
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best_ = std::max(best_, kTestBytes / std::max(taken.count(), 1e-9));
    return {};
  }
  [[nodiscard]] std::uint64_t best() const { return static_cast<std::uint64_t>(best_); }

 private:
  double best_ = 0;
};

void add_speeds(Finding& finding, const Speed& to_device, const Speed& to_host) {
  finding.summary = fmt::format("bytes right; {}/s to the device, {}/s from it",
                                format_size(to_device.best()), format_size(to_host.best()));
  finding.details.update({{"bytes", kTestBytes},
                          {"to_device_bytes_per_second", to_device.best()},
                          {"from_device_bytes_per_second", to_host.best()}});
}

class DeviceTest {
 public:
  DeviceTest(device::Runtime& runtime, int device, const Sink& report)
      : runtime_(runtime), device_(device), report_(report) {}

  bool run_all() {
    if (!run("allocation", &DeviceTest::allocate)) return false;
    run("pageable", &DeviceTest::copy_pageable);
    run("pinned", &DeviceTest::copy_pinned);
    run("scattered", &DeviceTest::copy_scattered);
    run("registered", &DeviceTest::copy_registered);
    run("store", &DeviceTest::round_trip_store);
    return true;
  }

 private:
  bool run(const char* name, Status (DeviceTest::*test)(Finding&)) {
    Finding finding{fmt::format("selftest.{}", name), "", {{"device", device_}}};
    const Status passed = (this->*test)(finding);
    if (!passed) {
      finding.flag(Verdict::Problem, passed.error().message,
                   passed.error().code == ErrorCode::OutOfMemory
                       ? "Free some memory (see `npukit hold list`), or choose other --devices."
                       : kReportIt);
    }
    report_(finding);
    return passed.has_value();
  }

  Status allocate(Finding& finding) {
    NPUKIT_TRY(runtime_.with_device(device_, [](device::Context& context) {
      return context.allocate(kTestBytes).and_then([&](std::byte* memory) {
        return context.free(memory);
      });
    }));
    NPUKIT_ASSIGN(on_device_, Buffer::on_device(runtime_, device_, kTestBytes));
    finding.summary = fmt::format("{} allocated and freed", format_size(kTestBytes));
    if (!runtime_.is_accelerator()) return {};
    // On the device's own thread, for old releases answer only with the current device.
    return runtime_.with_device(device_, [&](device::Context&) -> Status {
      NPUKIT_ASSIGN(const auto owner, runtime_.device_of(on_device_->data()));
      NPUKIT_ASSIGN(const auto heap_owner, runtime_.device_of(pattern_.data()));
      if (owner != device_ || heap_owner)
        return fail(ErrorCode::Device, "the runtime misplaces a pointer");
      return {};
    });
  }

  Status copy_pageable(Finding& finding) { return check_copies(pageable(), false, finding); }
  Status copy_pinned(Finding& finding) { return check_pinned_copies(false, finding); }
  Status copy_scattered(Finding& finding) { return check_pinned_copies(true, finding); }

  Status check_pinned_copies(bool scattered, Finding& finding) {
    NPUKIT_ASSIGN(Buffer pinned, Buffer::pinned(runtime_, device_, kTestBytes));
    Status checked = check_copies({pinned.data(), kTestBytes}, scattered, finding);
    if (in_flight_) pinned.abandon();
    return checked;
  }

  Status copy_registered(Finding& finding) {
    bool is_needless = false;
    NPUKIT_TRY(runtime_.with_device(device_, [&](const device::Context& context) -> Status {
      is_needless = context.prefers_pageable();
      return {};
    }));
    if (is_needless) {
      finding.flag(Verdict::Skipped, "the store registers no memory with this runtime", "");
      return {};
    }
    auto registration = Buffer::registered(runtime_, device_, pageable());
    if (!registration) {
      finding.flag(Verdict::Skipped,
                   registration.error().message + ", so the store stages its copies", "");
      return {};
    }
    return check_copies(pageable(), true, finding);
  }

  // A scattered copy is checked by a plain one the other way, so that two slips cannot cancel.
  Status check_copies(Bytes host, bool scattered, Finding& finding) {
    Speed to_device;
    Speed to_host;
    for (int round = 0; round < kRounds; ++round) {
      for (const bool upwards : {true, false}) {
        const bool scatter_up = scattered && upwards;
        const bool gather_down = scattered && !upwards;
        Speed unused;
        new_pattern();
        std::ranges::copy(pattern_, host.begin());
        NPUKIT_TRY((upwards ? to_device : unused).time([&] {
          return copy(CopyKind::HostToDevice, host, scatter_up);
        }));
        std::ranges::fill(host, std::byte{0});
        NPUKIT_TRY((upwards ? unused : to_host).time([&] {
          return copy(CopyKind::DeviceToHost, host, gather_down);
        }));
        NPUKIT_TRY(compare(host, scatter_up, gather_down));
      }
    }
    add_speeds(finding, to_device, to_host);
    return {};
  }

  // Each value goes device to pool to host, and then host to pool to device.
  Status round_trip_store(Finding& finding) {
    NPUKIT_ASSIGN(Store store, Store::open({.size = 2 * kTestBytes,
                                            .private_pool = true,
                                            .device = device_,
                                            .space = std::string(kDefaultNamespace)}));
    const Bytes host = pageable();
    std::vector<ConstPiece> sources;
    std::vector<Piece> targets;
    for (std::size_t i = 0; i < device::kMaxBatchCopies; ++i) {
      targets.push_back({on_device_->data() + scattered_offset(i), kPieceBytes});
      sources.push_back({targets.back().data, kPieceBytes});
    }
    const Piece whole{host.data(), host.size()};
    Speed to_device;
    Speed to_pool;
    const auto rounds = [&](device::Context&) -> Status {
      for (int round = 0; round < kRounds; ++round) {
        new_pattern();
        NPUKIT_TRY(store.put("value", pattern_));
        NPUKIT_TRY(to_device.time([&] { return store.get({"value", targets, Memory::Device}); }));
        NPUKIT_TRY(copy(CopyKind::DeviceToHost, host, false));
        NPUKIT_TRY(compare(host, true, false));
        NPUKIT_TRY(store.clear());
        NPUKIT_TRY(to_pool.time([&] { return store.put({"value", sources, Memory::Auto}); }));
        NPUKIT_TRY(store.get({"value", {&whole, 1}, Memory::Host}));
        NPUKIT_TRY(compare(host, false, false));
        NPUKIT_TRY(store.clear());
      }
      return {};
    };
    // As an engine's worker does, it calls with its device current.
    NPUKIT_TRY(runtime_.with_device(device_, rounds));
    add_speeds(finding, to_device, to_pool);
    return {};
  }

  Status copy(CopyKind kind, Bytes host, bool scattered) {
    std::vector<device::Copy> copies;
    const std::size_t size = scattered ? kPieceBytes : kTestBytes;
    for (std::size_t i = 0; i < kTestBytes / size; ++i) {
      std::byte* const here = host.data() + i * size;
      std::byte* const there = on_device_->data() + (scattered ? scattered_offset(i) : 0);
      copies.push_back(kind == CopyKind::HostToDevice ? device::Copy{there, here, size}
                                                      : device::Copy{here, there, size});
    }
    return runtime_.with_device(device_, [&](device::Context& context) -> Status {
      const auto copied = context.copy(kind, copies);
      if (copied) return {};
      in_flight_ = in_flight_ || copied.error().may_be_in_flight;
      return Failure(copied.error().error);
    });
  }

  // The pattern has been `scattered` into `actual`, or `gathered` into it, or neither.
  [[nodiscard]] Status compare(Bytes actual, bool scattered, bool gathered) const {
    for (std::size_t i = 0; i < device::kMaxBatchCopies; ++i) {
      const std::size_t got = scattered ? scattered_offset(i) : i * kPieceBytes;
      const std::size_t sent = gathered ? scattered_offset(i) : i * kPieceBytes;
      if (std::memcmp(&actual[got], &pattern_[sent], kPieceBytes) != 0) {
        return fail(ErrorCode::Corrupt, "wrong bytes came back, in the {} at offset {}",
                    format_size(kPieceBytes), got);
      }
    }
    return {};
  }

  // A copy that did nothing must not pass on an earlier one's bytes.
  void new_pattern() {
    std::uint64_t word = seeds_();
    for (std::size_t at = 0; at < kTestBytes; at += sizeof word) {
      word += 0x9E37'79B9'7F4A'7C15;
      std::memcpy(&pattern_[at], &word, sizeof word);
    }
  }

  // Aligned for any page size.
  Bytes pageable() {
    const auto address = reinterpret_cast<std::uintptr_t>(heap_.data());
    return Bytes(heap_).subspan(round_up(address, kLargestPageBytes) - address, kTestBytes);
  }

  static constexpr std::size_t kLargestPageBytes = 64 * kKiB;

  device::Runtime& runtime_;
  const int device_;
  const Sink& report_;
  std::random_device seeds_;
  std::vector<std::byte> pattern_ = std::vector<std::byte>(kTestBytes);
  std::vector<std::byte> heap_ = std::vector<std::byte>(kTestBytes + kLargestPageBytes);
  std::optional<Buffer> on_device_;
  bool in_flight_ = false;
};

}  // namespace

bool test_device(device::Runtime& runtime, int device, const Sink& report) {
  return DeviceTest(runtime, device, report).run_all();
}

}  // namespace npukit::cli::doctor
