// What holds on every back end and release, and on real hardware.
#include <thread>

#include "device/fixture.h"

namespace npukit::test {
namespace {

using Copies = TargetTest;
using ConcurrentCopies = TargetTest;

TEST_P(Copies, RaggedPiecesArriveInBothDirections) {
  expect_copies(workload(1, {1}));
  expect_copies(workload(7, {2, 3, 4097, 1, 64, 30000}));
}

TEST_P(Copies, APlanMayExceedABatchAndAPieceAStagingSlot) {
  expect_copies(workload(90, std::vector<std::size_t>(100, 24)));
  expect_copies(workload(1, {kMiB + 5, 3}));
}

TEST_P(Copies, APlanMaySpanRegisteredAndOtherArenas) {
  Workload& work = workload(6, {5000, 300});
  work.arenas.emplace_back();
  for (std::size_t i = 0; i < work.plan.size(); i += 3) work.plan[i].arena = 1;
  expect_copies(work);
}

TEST_P(Copies, AnEmptyPlanSucceedsAndAMissingDeviceFailsEveryItem) {
  Workload& work = workload(3, {64});
  EXPECT_TRUE(copier->copy(0, Direction::ToPool, {}, work.arenas).empty());
  for (const int device : {-1, 63, 64}) {
    const auto faults = copier->copy(device, Direction::ToPool, work.plan, work.arenas);
    ASSERT_THAT(items_of(faults), ElementsAre(0, 1, 2));
    EXPECT_THAT(faults[0].error.message, HasSubstr("device " + std::to_string(device)));
  }
}

TEST_P(Copies, LocateTellsDeviceMemoryFromHostMemory) {
  const Workload& work = workload(1, {100});
  const std::byte* const inside = work.plan[0].user + 50;
  const bool judged_by_address = sim && GetParam().version == std::string_view("7.0");
  if (judged_by_address && reinterpret_cast<std::uintptr_t>(inside) >> 44 != 1) {
    GTEST_SKIP() << "the simulator was denied Ascend's address range, as it is under TSan";
  }
  EXPECT_EQ(must(copier->locate(inside, Memory::Auto)), 0);
  EXPECT_EQ(must(copier->locate(inside, Memory::Device)), 0);
  must(copier->prepare(0, work.arenas));
  EXPECT_EQ(must(copier->locate(work.plan[0].pool, Memory::Auto)), std::nullopt);
  EXPECT_EQ(must(copier->locate(&work, Memory::Auto)), std::nullopt);
  EXPECT_TRUE(failed_with(copier->locate(&work, Memory::Device), ErrorCode::InvalidArgument,
                          "passed as device memory"));
}

TEST_P(Copies, MemoryInfoFollowsAllocations) {
  const auto free_bytes = [&] {
    device::MemoryInfo info;
    must(runtime->with_device(0, [&](device::Context& context) {
      return context.memory_info().map([&](device::MemoryInfo got) { info = got; });
    }));
    EXPECT_LE(info.free_bytes, info.total_bytes);
    return info.free_bytes;
  };
  const std::uint64_t before = free_bytes();
  const auto buffer = must(device::Buffer::on_device(*runtime, 0, 64 * kMiB));
  EXPECT_LE(free_bytes(), before - buffer.size());
  EXPECT_TRUE(
      failed_with(device::Buffer::on_device(*runtime, 0, 1024 * kGiB), ErrorCode::OutOfMemory));
}

TEST_P(ConcurrentCopies, ThreadsShareACopierAndAllDevices) {
  const int devices = must(runtime->device_count());
  std::array<Workload*, 4> works{};
  for (int i = 0; i < std::ssize(works); ++i) works[i] = &workload(8, {65536, 999}, i % devices);
  std::vector<std::jthread> threads;
  threads.reserve(works.size());
  for (int i = 0; i < std::ssize(works); ++i) {
    threads.emplace_back([&, i] {
      for (int round = 0; round < 3; ++round) expect_copies(*works[i], i % devices);
    });
  }
}

TEST_P(ConcurrentCopies, RacingFirstUsesRegisterAnArenaOnce) {
  Workload& work = workload(4, {100000});
  {
    std::vector<std::jthread> threads;
    threads.reserve(work.plan.size());
    for (const store::Transfer& transfer : work.plan) {
      threads.emplace_back([&] {
        EXPECT_TRUE(copier->copy(0, Direction::ToPool, {&transfer, 1}, work.arenas).empty());
      });
    }
  }
  EXPECT_THAT(work.wrong_items(Direction::ToPool), IsEmpty());
  if (!sim) return;
  EXPECT_LE(sim->calls("aclrtHostRegister") + sim->calls("aclrtHostRegisterV2") +
                sim->calls("cuMemHostRegister_v2"),
            1);
}

INSTANTIATE_TEST_SUITE_P(Simulated, Copies, testing::ValuesIn(kSimulated));
INSTANTIATE_TEST_SUITE_P(Simulated, ConcurrentCopies, testing::ValuesIn(kSimulated));
INSTANTIATE_TEST_SUITE_P(Hardware, Copies, testing::Values(kHardware));
INSTANTIATE_TEST_SUITE_P(Hardware, ConcurrentCopies, testing::Values(kHardware));

}  // namespace
}  // namespace npukit::test
