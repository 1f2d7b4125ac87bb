// The CUDA back end beside a framework, and its fall-backs.
#include "device/fixture.h"

namespace npukit::test {
namespace {

class Cuda : public DeviceTest {
 protected:
  void SetUp() override { start({"cuda", "13.0"}); }

  void* current_context() {
    void* context = nullptr;
    EXPECT_EQ(sim->call("cuCtxGetCurrent", &context), 0);
    return context;
  }
};

TEST_F(Cuda, EachReleaseGetsItsOwnCall) {
  for (const auto& [version, name, calls] : {std::tuple("13.0", "cuMemcpyBatchAsync_v2", 2),
                                             {"12.8", "cuMemcpyBatchAsync", 2},
                                             {"12.4", "cuMemcpyAsync", 5000}}) {
    stop();
    start({"cuda", version});
    Workload& work = workload(5000, {16});
    const int before = sim->calls(name);
    EXPECT_TRUE(copier->copy(0, Direction::ToPool, work.plan, work.arenas).empty());
    EXPECT_EQ(sim->calls(name) - before, calls) << version;
  }
}

TEST_F(Cuda, ARefusedBatchGoesPieceByPieceAndTheNextIsBatchedAgain) {
  sim->fail("cuMemcpyBatchAsync_v2", 1, 1, 801);
  expect_copies(workload(4, {100, 200}));
  EXPECT_GT(sim->calls("cuMemcpyBatchAsync_v2"), 1);
}

TEST_F(Cuda, CopiesArriveThoughEveryBatchIsRefused) {
  sim->fail("cuMemcpyBatchAsync_v2", 1, 0, 801);
  expect_copies(workload(4, {100, 200}));
}

TEST_F(Cuda, TheCallersContextIsLeftAsItWas) {
  Workload& work = workload(2, {100});
  expect_copies(work);
  EXPECT_EQ(current_context(), nullptr);

  void* theirs = nullptr;
  ASSERT_EQ(sim->call("cuDevicePrimaryCtxRetain", &theirs, 1), 0);
  ASSERT_EQ(sim->call("cuCtxPushCurrent_v2", theirs), 0);
  expect_copies(work);
  EXPECT_EQ(current_context(), theirs);
  ASSERT_EQ(sim->call("cuCtxPopCurrent_v2", &theirs), 0);
}

TEST_F(Cuda, HostMemoryAndPciAddressesOpenNoDevice) {
  const int on_host = 0;
  EXPECT_EQ(must(copier->locate(&on_host, Memory::Auto)), std::nullopt);
  EXPECT_EQ(sim->calls("cuInit"), 0);
  EXPECT_EQ(runtime->pci_address(1), "0000:3C:00.0");
  EXPECT_EQ(runtime->pci_address(40), std::nullopt);
  EXPECT_EQ(sim->count("references"), 0);
}

}  // namespace
}  // namespace npukit::test
