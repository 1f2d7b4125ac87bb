// The Ascend back end beside a framework, and its fall-backs.
#include <sys/personality.h>

#include <thread>

#include "device/ascend/context.h"
#include "device/fixture.h"

namespace npukit::test {
namespace {

constexpr int kNoContext = 107002;

class Ascend : public DeviceTest {
 protected:
  void SetUp() override { start({"ascend", "8.5"}); }

  void restart(const char* version) {
    stop();
    start({"ascend", version});
  }

  void act_as_framework_on(int device) {
    sim->call("aclInit", static_cast<const char*>(nullptr));
    ASSERT_EQ(sim->call("aclrtSetDevice", device), 0);
  }

  int current_device() {
    int device = -1;
    const int code = sim->call("aclrtGetDevice", &device);
    return code == 0 ? device : code;
  }
};

TEST_F(Ascend, MakesOneBatchCallPer4096Pieces) {
  for (const auto& [pieces, batches] : {std::pair(4096, 1), {4097, 2}, {8192, 2}}) {
    Workload& work = workload(pieces, {16});
    const int before = sim->calls("aclrtMemcpyBatch");
    EXPECT_TRUE(copier->copy(0, Direction::FromPool, work.plan, work.arenas).empty());
    EXPECT_EQ(sim->calls("aclrtMemcpyBatch") - before, batches);
  }
  EXPECT_EQ(sim->calls("aclrtMemcpyAsync"), 0);
}

TEST_F(Ascend, BatchesGoStraightToAnArenaThatIsNotRegistered) {
  Workload& work = workload(4, {5000, 200});
  must(copier->prepare(0, work.arenas));
  const int before = sim->count("pageable_copies");
  EXPECT_TRUE(copier->copy(0, Direction::ToPool, work.plan, work.arenas).empty());
  EXPECT_EQ(sim->count("pageable_copies") - before, 8);
  EXPECT_THAT(work.wrong_items(Direction::ToPool), IsEmpty());
  EXPECT_EQ(sim->count("kernel_bytes"), 0);
}

TEST_F(Ascend, ABatchThatTheDriverRefusesIsStaged) {
  Workload& work = workload(3, std::vector<std::size_t>(2048, 8));
  for (const Direction direction : kDirections) {
    work.scramble();
    sim->call<void>("npukit_sim_refuse_pageable", 1);
    EXPECT_TRUE(copier->copy(0, direction, work.plan, work.arenas).empty());
    sim->reset();
    EXPECT_THAT(work.wrong_items(direction), IsEmpty());

    work.scramble();
    sim->reset();
    sim->fail("aclrtMemcpyBatch", 2, 1, kDriverError);
    EXPECT_TRUE(copier->copy(0, direction, work.plan, work.arenas).empty());
    EXPECT_EQ(sim->calls("aclrtMemcpyBatch"), 3) << "only the refused batch is done again";
    EXPECT_THAT(work.wrong_items(direction), IsEmpty());
  }
}

TEST_F(Ascend, OneImportedPointerDoesNotEndBatching) {
  Workload& imported = workload(4, {100, 200});
  sim->call<void>("npukit_sim_import", static_cast<const void*>(imported.plan[3].user));
  expect_copies(imported);
  const int single_copies = sim->calls("aclrtMemcpyAsync");
  EXPECT_GT(single_copies, 0);
  expect_copies(workload(4, {100, 200}));
  EXPECT_EQ(sim->calls("aclrtMemcpyAsync"), single_copies);
}

TEST_F(Ascend, ADeviceThatNeverBatchesIsStaged) {
  Workload& work = workload(4, {100, 200});
  sim->reset();
  sim->fail("aclrtMemcpyBatch", 1, 0, kUnsupported);
  EXPECT_TRUE(copier->copy(0, Direction::ToPool, work.plan, work.arenas).empty());
  EXPECT_EQ(sim->count("pageable_copies"), 0) << "each of those would block";
  EXPECT_THAT(work.wrong_items(Direction::ToPool), IsEmpty());
}

TEST_F(Ascend, TheOldRegistrationCallStandsInForTheNew) {
  sim->hide("aclrtMemcpyBatch");
  const auto unbatched = must(device::load_runtime("ascend"));
  Workload& work = workload(4, {100});
  store::DeviceCopier subject(host, *unbatched);
  sim->fail("aclrtHostRegisterV2", 1, 0, kUnsupported);
  must(subject.prepare(0, work.arenas));
  EXPECT_EQ(sim->calls("aclrtHostRegister"), sim->calls("aclrtHostRegisterV2"));
  EXPECT_EQ(sim->count("kernel_bytes"), 24 * sim->calls("aclrtHostRegister"));
}

TEST_F(Ascend, OldKernelsAreNotAskedToRegister) {
  using device::ascend::kernel_can_register;
  for (const char* old : {"4.19.90-2107.6.0", "5.10.0-60.oe2203", "5.4", "", "x"}) {
    EXPECT_FALSE(kernel_can_register(old)) << old;
  }
  for (const char* recent : {"5.11.0", "5.15-rc1", "6.6.0"}) {
    EXPECT_TRUE(kernel_can_register(recent)) << recent;
  }
  restart("8.1");
  std::jthread([&] {
    if (personality(UNAME26) == -1) GTEST_SKIP() << "cannot pose as an old kernel";
    act_as_framework_on(0);
    expect_copies(workload(4, {100}));
    EXPECT_EQ(sim->calls("aclrtHostRegister"), 0);
    EXPECT_EQ(sim->count("pinned_buffers"), 1);
  }).join();
}

TEST_F(Ascend, AThreadWithNoDeviceIsLeftWithNone) {
  sim->fail("aclrtMemcpyBatch", 1, 0, kUnsupported);
  expect_copies(workload(8, {65536}));
  EXPECT_EQ(current_device(), kNoContext);
}

TEST_F(Ascend, AFrameworksDeviceAndCaptureModeAreLeftAsTheyWere) {
  act_as_framework_on(1);
  Workload& work = workload(2, {100}, 0);
  expect_copies(work);
  EXPECT_EQ(current_device(), 1);
  EXPECT_EQ(sim->count("references"), 2);

  for (int nth = 1, calls = 0; nth <= calls + 1; ++nth) {
    sim->reset();
    sim->fail("*", nth, 1, kDriverError);
    copier->copy(0, Direction::ToPool, work.plan, work.arenas);
    calls = sim->calls("*");
    sim->reset();
    EXPECT_EQ(current_device(), 1) << "after failing call " << nth;
    unsigned mode = 0;
    sim->call("aclmdlRICaptureThreadExchangeMode", &mode);
    EXPECT_EQ(mode, 0) << "after failing call " << nth;
  }
}

TEST_F(Ascend, HostMemoryStartsNothing) {
  const int on_host = 0;
  EXPECT_EQ(must(copier->locate(&on_host, Memory::Auto)), std::nullopt);
  sim->fail("aclrtPointerGetAttributes", 1, 0, 107000);
  EXPECT_EQ(must(copier->locate(&on_host, Memory::Auto)), std::nullopt);
  EXPECT_EQ(sim->calls("*"), sim->calls("aclrtPointerGetAttributes"));
}

TEST_F(Ascend, AFailedQuestionNeverMakesDeviceMemoryHostMemory) {
  const std::byte* const on_device = workload(1, {64}, 1).plan[0].user;
  EXPECT_EQ(must(copier->locate(on_device, Memory::Auto)), 1);
  sim->fail("aclrtPointerGetAttributes", 1, 0, kDriverError);
  EXPECT_TRUE(failed_with(copier->locate(on_device, Memory::Auto), ErrorCode::Device,
                          "aclrtPointerGetAttributes"));
}

TEST_F(Ascend, WithoutPointerAttributesTheThreadsDeviceIsTaken) {
  restart("7.0");
  const void* const in_range = reinterpret_cast<void*>(0x1240'0000'0000);
  EXPECT_TRUE(failed_with(copier->locate(in_range, Memory::Auto), ErrorCode::Device,
                          "set the device in the calling thread"));
  act_as_framework_on(1);
  EXPECT_EQ(must(copier->locate(in_range, Memory::Auto)), 1);
}

TEST_F(Ascend, AMissingRequiredCallIsNamed) {
  sim->hide("aclrtMemcpyAsync");
  EXPECT_TRUE(failed_with(device::load_runtime("ascend"), ErrorCode::Device,
                          "lacks the call aclrtMemcpyAsync"));
}

// The tests above mean little unless the simulator refuses what the real runtime would.
using Simulator = Ascend;

TEST_F(Simulator, DeviceMemoryFaultsOnTheHost) {
  GTEST_FLAG_SET(death_test_style, "fast");
  act_as_framework_on(0);
  volatile std::byte* const on_device = workload(1, {64}).plan[0].user;
  EXPECT_DEATH(*on_device = std::byte{1}, "");
}

TEST_F(Simulator, ThreadsNeedAContextAndCannotDropOne) {
  act_as_framework_on(0);
  void* stream = nullptr;
  std::jthread([&] { EXPECT_EQ(sim->call("aclrtCreateStream", &stream), kNoContext); }).join();
  EXPECT_NE(sim->call("aclrtSetCurrentContext", static_cast<void*>(nullptr)), 0);
}

TEST_F(Simulator, AsyncCopiesLandOnSynchronise) {
  act_as_framework_on(0);
  std::byte* const on_device = workload(1, {64}).plan[0].user;
  const auto pinned = must(device::Buffer::pinned(*runtime, 0, 64));
  const std::vector before(pinned.data(), pinned.data() + 64);
  void* stream = nullptr;
  ASSERT_EQ(sim->call("aclrtCreateStream", &stream), 0);
  ASSERT_EQ(sim->call("aclrtMemcpyAsync", static_cast<void*>(pinned.data()), pinned.size(),
                      static_cast<const void*>(on_device), pinned.size(), 2U, stream),
            0);
  EXPECT_EQ(std::memcmp(pinned.data(), before.data(), 64), 0);
  ASSERT_EQ(sim->call("aclrtSynchronizeStream", stream), 0);
  EXPECT_NE(std::memcmp(pinned.data(), before.data(), 64), 0);
}

TEST_F(Simulator, BatchesAreChecked) {
  const store::Transfer transfer = workload(1, {8}).plan[0];
  const std::vector<device::Copy> copies(4097, {transfer.pool, transfer.user, 8});
  const auto error_of = [&](int device, device::CopyKind kind, std::size_t count, bool relaxed) {
    std::string message;
    must(runtime->with_device(device, [&](device::Context& context) -> Status {
      unsigned mode = relaxed ? 2 : 0;
      sim->call("aclmdlRICaptureThreadExchangeMode", &mode);
      const auto copied = context.copy(kind, std::span(copies).first(count));
      if (!copied) message = copied.error().error.message;
      return {};
    }));
    return message;
  };
  using enum device::CopyKind;
  sim->capture(true);
  EXPECT_EQ(error_of(0, DeviceToHost, 4096, true), "");
  EXPECT_THAT(error_of(0, DeviceToHost, 4097, true), HasSubstr("1 to 4096"));
  EXPECT_THAT(error_of(0, HostToDevice, 1, true), HasSubstr("attributes do not match"));
  EXPECT_THAT(error_of(1, DeviceToHost, 1, true), HasSubstr("attributes do not match"));
  EXPECT_THAT(error_of(0, DeviceToHost, 1, false), HasSubstr("107030"));
}

TEST_F(Simulator, ADriverErrorBlamesNoCopyAndLeavesSomeDone) {
  const store::Transfer transfer = workload(1, {8}).plan[0];
  const std::array<device::Copy, 2> copies{
      {{transfer.pool, transfer.user, 9}, {transfer.pool, transfer.user, 8}}};
  sim->reset();
  must(runtime->with_device(0, [&](device::Context& context) -> Status {
    const device::CopyFailure failure =
        context.copy(device::CopyKind::DeviceToHost, copies).error();
    EXPECT_THAT(failure.error.message, HasSubstr("507899"));
    EXPECT_EQ(failure.culprit, std::nullopt);
    return {};
  }));
  EXPECT_EQ(sim->count("transfers"), 1);
}

}  // namespace
}  // namespace npukit::test
