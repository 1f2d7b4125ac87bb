// Failures, and the calls that are made, on every simulated release.
#include <thread>

#include "device/fixture.h"

namespace npukit::test {
namespace {

class Calls : public TargetTest {
 protected:
  static bool is_cuda() { return GetParam().runtime == std::string_view("cuda"); }

  static bool copies_pageable() {
    return !is_cuda() && GetParam().version >= std::string_view("8.3");
  }

  int total_calls(std::initializer_list<const char*> names) {
    int total = 0;
    for (const char* name : names) total += sim->calls(name);
    return total;
  }

  int set_up_calls() {
    return total_calls({"aclInit", "aclrtSetDevice", "aclrtMalloc", "aclrtMallocHost",
                        "aclrtHostRegister", "aclrtHostRegisterV2", "cuInit", "cuMemHostAlloc",
                        "cuMemAlloc_v2", "cuMemHostRegister_v2", "cuDevicePrimaryCtxRetain"});
  }

  struct Outcome {
    bool reached = false;  // Enough calls were made to come to the failure.
    bool failed = false;
  };

  Outcome copy_from_cold(Direction direction, int nth, int times) {
    SCOPED_TRACE(testing::Message() << "call " << nth << ", times " << times);
    Workload& work = workload(3, {90000, 7});  // Two chunks when staged.
    const auto cold = must(device::load_runtime(GetParam().runtime));
    store::DeviceCopier subject(host, *cold);
    const int before = sim->calls("*");
    sim->fail("*", nth, times, is_cuda() ? 999 : kDriverError);
    const auto faults = subject.copy(0, direction, work.plan, work.arenas);
    const Outcome outcome{sim->calls("*") - before >= nth, !faults.empty()};
    EXPECT_EQ(sim->count("violations"), 0);
    sim->reset();

    for (const auto& fault : faults) {
      EXPECT_THAT(fault.error.message, HasSubstr("failed with error"));
      EXPECT_TRUE(times == 0 || !fault.may_be_in_flight);
    }
    const bool unstoppable = sim->count("queued_copies") > 0;
    EXPECT_TRUE(!unstoppable || (times == 0 && outcome.failed));
    EXPECT_THAT(work.wrong_items(direction), testing::IsSubsetOf(items_of(faults)));

    work.scramble();
    EXPECT_TRUE(subject.copy(0, direction, work.plan, work.arenas).empty());
    EXPECT_THAT(work.wrong_items(direction), IsEmpty());
    if (unstoppable) sim->power_off();
    return outcome;
  }
};

TEST_P(Calls, NothingIsSetUpAfterPrepareAndOnlyBatchesCopyPageableMemory) {
  Workload& work = workload(8, {65536, 999});
  must(copier->prepare(0, work.arenas));
  const int before = set_up_calls();
  const int pageable = sim->count("pageable_copies");
  for (int round = 0; round < 3; ++round) {
    for (const Direction direction : kDirections) {
      EXPECT_TRUE(copier->copy(0, direction, work.plan, work.arenas).empty());
    }
  }
  EXPECT_EQ(set_up_calls(), before);
  EXPECT_EQ(sim->count("pageable_copies") > pageable, copies_pageable());
  EXPECT_LE(sim->count("streams"), 4) << "one for each staging slot at most";
}

TEST_P(Calls, EverythingIsGivenBackAndNothingFinalised) {
  Workload& work = workload(8, {65536});
  must(copier->prepare(0, work.arenas));
  expect_copies(work);
  EXPECT_EQ(sim->count("registrations") + sim->count("pinned_buffers"), 1);
  copier.reset();
  EXPECT_EQ(sim->count("registrations") + sim->count("pinned_buffers"), 0);
  EXPECT_EQ(sim->count("references"), 1);
  stop();
  EXPECT_EQ(sim->count("references"), 0);
  EXPECT_EQ(sim->calls("aclFinalize"), 0);
}

TEST_P(Calls, TheCopierMayOutliveAFinalisedRuntime) {
  Workload& work = workload(2, {64});
  must(copier->prepare(0, work.arenas));
  sim->power_off();
  EXPECT_THAT(items_of(copier->copy(0, Direction::ToPool, work.plan, work.arenas)),
              ElementsAre(0, 1));
  const int before = set_up_calls();
  copier.reset();
  EXPECT_EQ(set_up_calls(), before) << "cleaning up must not start the runtime again";
}

TEST_P(Calls, CopiesWorkWhileAnotherThreadCaptures) {
  if (GetParam().version == std::string_view("8.3")) GTEST_SKIP() << "it cannot relax a thread";
  sim->capture(true);
  expect_copies(workload(8, {65536, 999}));
}

TEST_P(Calls, ABadPieceFailsOnlyItsItemWhereTheRuntimeNamesIt) {
  for (const Direction direction : kDirections) {
    Workload& work = workload(5, {300, 20});
    std::vector<store::Transfer> plan = work.plan;
    plan[3].user = plan[8].user = nullptr;
    const auto failed = items_of(copier->copy(0, direction, plan, work.arenas));
    if (GetParam().version == std::string_view("13.0")) {
      EXPECT_THAT(failed, ElementsAre(0, 1, 2, 3, 4));
    } else {
      EXPECT_THAT(failed, ElementsAre(1, 4));
      EXPECT_EQ(work.wrong_items(direction), failed);
    }
  }
}

// Fails the first call, then the second, and so on: once, and for good.
TEST_P(Calls, AFailureAtAnyCallLosesNoItemSilently) {
  int failed_copies = 0;
  for (const Direction direction : kDirections) {
    for (const int times : {1, 0}) {
      Outcome outcome{.reached = true};
      for (int nth = 1; outcome.reached; ++nth) {
        // A runtime that fails for good cannot restore its caller's thread, so use a new one.
        std::jthread([&] { outcome = copy_from_cold(direction, nth, times); }).join();
        failed_copies += outcome.failed ? 1 : 0;
        stop();
        start(GetParam());
      }
    }
  }
  // A refused pageable batch is staged, so fewer single failures cost a copy there.
  EXPECT_GE(failed_copies, copies_pageable() ? 18 : 20);
}

INSTANTIATE_TEST_SUITE_P(Simulated, Calls, testing::ValuesIn(kSimulated));

using Faults = DeviceTest;

TEST_F(Faults, ABatchThatFailsTwiceFailsItsItemsAndNoOthers) {
  start({"ascend", "8.5"});
  if (IsSkipped()) return;
  Workload& work = workload(5, std::vector<std::size_t>(2048, 8));
  sim->fail("aclrtMemcpyBatch", 2, 1, kDriverError);
  sim->fail("aclrtMemcpyBatch", 4, 1, kDriverError);  // This is its second try, through staging.
  const auto faults = copier->copy(0, Direction::ToPool, work.plan, work.arenas);
  ASSERT_THAT(items_of(faults), ElementsAre(2, 3));
  EXPECT_THAT(faults[0].error.message, HasSubstr("aclrtMemcpyBatch failed with error 507899"));
  EXPECT_FALSE(faults[0].may_be_in_flight);
  EXPECT_THAT(work.wrong_items(Direction::ToPool), testing::IsSubsetOf({2, 3}));
}

TEST_F(Faults, AStreamThatWillNotSynchroniseIsAborted) {
  start({"ascend", "8.5"});
  if (IsSkipped()) return;
  sim->fail("aclrtMemcpyBatch", 1, 0, kUnsupported);
  Workload& work = workload(2, {64});
  sim->fail("aclrtSynchronizeStream", 1, 0, kDriverError);
  const auto faults = copier->copy(0, Direction::ToPool, work.plan, work.arenas);
  ASSERT_THAT(items_of(faults), ElementsAre(0, 1));
  EXPECT_FALSE(faults[0].may_be_in_flight);
  EXPECT_EQ(sim->count("queued_copies"), 0);
}

TEST_F(Faults, OnlyItemsOnAStreamThatCannotBeStoppedAreInFlight) {
  start({"cuda", "13.0"});
  if (IsSkipped()) return;
  Workload& work = workload(3, std::vector<std::size_t>(4096, 8));
  sim->fail("cuStreamSynchronize", 2, 0, 999);
  const auto faults = copier->copy(0, Direction::ToPool, work.plan, work.arenas);
  ASSERT_THAT(items_of(faults), ElementsAre(1, 2));
  EXPECT_TRUE(faults[0].may_be_in_flight);
  EXPECT_THAT(faults[0].error.message, HasSubstr("may still be copying"));
  EXPECT_FALSE(faults[1].may_be_in_flight);
  sim->power_off();
}

TEST_F(Faults, AStagingRingThatTheDeviceMayStillWriteIsNeverUsedAgain) {
  start({"cuda", "13.0", true});
  if (IsSkipped()) return;
  Workload& work = workload(1, {64});
  sim->fail("cuStreamSynchronize", 1, 2, 999);
  const auto faults = copier->copy(0, Direction::ToPool, work.plan, work.arenas);
  ASSERT_THAT(items_of(faults), ElementsAre(0));
  EXPECT_FALSE(faults[0].may_be_in_flight) << "the device was never given the pool";
  expect_copies(work);
  EXPECT_EQ(sim->count("pinned_buffers"), 2);
  sim->power_off();
}

}  // namespace
}  // namespace npukit::test
