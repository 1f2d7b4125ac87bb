// Hold inside an application, on the simulators. tests/python/test_hold_cli.py has the command.
#include "npukit/hold.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <filesystem>
#include <random>

#include "base/size.h"
#include "simulator/client.h"
#include "support/process.h"
#include "support/results.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using testing::IsEmpty;

constexpr std::uint64_t kDeviceBytes = 64 * kGiB;

struct Release {
  const char* runtime;
  const char* version;

  friend std::ostream& operator<<(std::ostream& out, const Release& release) {
    return out << release.runtime << '-' << release.version;
  }
};

class Holds : public testing::TestWithParam<Release> {
 protected:
  void SetUp() override {
    ASSERT_NE(mkdtemp(records_.data()), nullptr);
    setenv("NPUKIT_HOLD_DIR", records_.c_str(), 1);
    restart();
  }

  void TearDown() override {
    EXPECT_TRUE(std::filesystem::is_empty(records_));
    std::filesystem::remove_all(records_);
  }

  void restart() {
    sim.power_off();
    sim.reset();
    ASSERT_EQ(sim.pose_as(GetParam().version), 0);
    reclaimed_ = sim.count("reclaimed_buffers");
  }

  static HoldOptions asking(std::uint64_t bytes) {
    return {.amount = HoldAmount::exactly(bytes),
            .chunk_bytes = 8 * kGiB,
            .runtime = GetParam().runtime};
  }

  void expect_all_given_back() {
    EXPECT_EQ(sim.count("device_buffers"), 0);
    EXPECT_EQ(sim.count("reclaimed_buffers"), reclaimed_) << "a reset had to do a free's work";
    EXPECT_EQ(sim.count("references"), 0);
    EXPECT_EQ(sim.count("violations"), 0);
  }

  static bool is_ascend() { return GetParam().runtime == std::string_view("ascend"); }

  const sim::Client sim{GetParam().runtime};

 private:
  std::string records_ = testing::TempDir() + "npukit-XXXXXX";
  int reclaimed_ = 0;
};

TEST_P(Holds, AnySizeIsHeldExactlyInChunks) {
  std::mt19937_64 random(7);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int round = 0; round < 30; ++round) {
    HoldOptions options = asking(1 + random() % (kDeviceBytes >> round));
    const std::uint64_t size = options.amount.bytes;
    options.chunk_bytes = 1 + size / 20 + random() % size;
    {
      const Hold hold = must(Hold::acquire(options));
      ASSERT_EQ(hold.devices().size(), 2);
      for (const DeviceHold& one : hold.devices()) {
        EXPECT_EQ(one.held_bytes, size);
        EXPECT_EQ(one.free_bytes, kDeviceBytes - size);
      }
      EXPECT_EQ(sim.count("device_buffers"),
                2 * (round_up(size, options.chunk_bytes) / options.chunk_bytes));
    }
    expect_all_given_back();
  }
}

TEST_P(Holds, AShortfallIsAnErrorUnlessItIsAllowed) {
  HoldOptions options = asking(65 * kGiB);
  options.devices = {1};
  EXPECT_TRUE(failed_with(Hold::acquire(options), ErrorCode::OutOfMemory,
                          "device 1: got 64 GiB of 65 GiB"));
  expect_all_given_back();

  options.strict = false;
  const Hold hold = must(Hold::acquire(options));
  EXPECT_TRUE(failed_with(hold.status(), ErrorCode::OutOfMemory));
  EXPECT_EQ(hold.devices()[0].state, HoldState::Short);
  EXPECT_EQ(hold.devices()[0].held_bytes, kDeviceBytes);
}

TEST_P(Holds, AWaitingHoldTakesWhatAnotherReleases) {
  const Hold first = must(Hold::acquire(asking(60 * kGiB)));
  HoldOptions options = asking(10 * kGiB);
  options.wait = true;
  const Hold second = must(Hold::start(options));
  ASSERT_TRUE(eventually([&] { return second.devices()[1].state == HoldState::Waiting; }));
  EXPECT_EQ(second.devices()[1].held_bytes, 4 * kGiB);
  EXPECT_TRUE(failed_with(second.status(), ErrorCode::Busy, "waiting"));

  ASSERT_TRUE(succeeded(release_hold(first.id())));
  ASSERT_TRUE(second.wait_until_settled(30s));
  EXPECT_TRUE(succeeded(second.status()));
  EXPECT_TRUE(eventually([&] { return first.is_released(); }));
  EXPECT_TRUE(failed_with(release_hold(first.id()), ErrorCode::NotFound));
}

TEST_P(Holds, AFailureAtAnyCallLeavesEverythingBalanced) {
  // Little, since QEMU keeps a record of each page that was ever mapped.
  HoldOptions options = asking(320 * kMiB);
  options.chunk_bytes = 128 * kMiB;
  options.finalise_runtime = true;
  int failed_holds = 0;
  for (const int code : {507899, is_ascend() ? 207001 : 2}) {
    for (int nth = 1;; ++nth) {
      SCOPED_TRACE(testing::Message() << "error " << code << " at call " << nth);
      restart();
      options.strict = nth % 2 == 0;
      sim.fail("*", nth, 1, code);
      auto hold = Hold::acquire(options);
      const bool complete = hold && hold->status();
      if (complete) {
        for (const DeviceHold& one : hold->devices()) EXPECT_EQ(one.held_bytes, 320 * kMiB);
      }
      failed_holds += complete ? 0 : 1;
      if (hold) {
        EXPECT_TRUE(succeeded(hold->release()));
      }
      expect_all_given_back();
      EXPECT_EQ(sim.count("initialisations"), 0);
      if (sim.calls("*") < nth) break;
    }
  }
  EXPECT_GE(failed_holds, 20);
}

TEST_P(Holds, AFreeThatKeepsFailingIsReportedAndTheRestGoesOn) {
  Hold hold = must(Hold::acquire(asking(kGiB)));
  const char* const name = is_ascend() ? "aclrtFree" : "cuMemFree_v2";
  sim.fail(name, 1, 0, 507899);
  EXPECT_TRUE(failed_with(hold.release(), ErrorCode::Device, name));
  EXPECT_EQ(sim.count("references") + sim.count("device_buffers"), 0);
  EXPECT_THAT(must(list_holds()), IsEmpty());
}

TEST_P(Holds, TheApplicationsRuntimeIsLeftAsItWas) {
  if (!is_ascend()) GTEST_SKIP() << "only AscendCL can be finalised";
  ASSERT_EQ(sim.call("aclInit", static_cast<const char*>(nullptr)), 0);
  ASSERT_EQ(sim.call("aclrtSetDevice", 1), 0);
  HoldOptions options = asking(kGiB);
  options.finalise_runtime = true;
  EXPECT_TRUE(succeeded(must(Hold::acquire(options)).release()));
  int device = -1;
  EXPECT_EQ(sim.call("aclrtGetDevice", &device), 0);
  EXPECT_EQ(device, 1);
  EXPECT_EQ(sim.count("references"), 1);
  EXPECT_EQ(sim.count("initialisations"), 1);
}

TEST_P(Holds, AForkedChildCannotEndItsParentsHold) {
  std::optional<Hold> hold = must(Hold::acquire(asking(kGiB)));
  RUN_IN_CHILD({
    EXPECT_TRUE(hold->is_released());
    EXPECT_TRUE(succeeded(hold->release()));
    hold.reset();
  });
  EXPECT_EQ(must(list_holds()).size(), 1);
}

INSTANTIATE_TEST_SUITE_P(Simulated, Holds,
                         testing::Values(Release{"ascend", "7.0"}, Release{"ascend", "8.5"},
                                         Release{"cuda", "13.0"}));

}  // namespace
}  // namespace npukit::test
