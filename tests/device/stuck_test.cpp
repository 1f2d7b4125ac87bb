// A device whose streams can be neither waited for nor aborted, for call after call.
#include "device/fixture.h"
#include "device/stream_context.h"

namespace npukit::test {
namespace {

constexpr int kMaxStuck = device::StreamContext::kMaxStuckStreams;

using Stuck = TargetTest;

TEST_P(Stuck, StreamsAndRingsAreCappedAndComeBack) {
  const bool is_cuda = GetParam().runtime == std::string_view("cuda");
  Workload& work = workload(1, {64});
  for (int outage = 0; outage < 3; ++outage) {
    sim->fail(is_cuda ? "cuStreamSynchronize" : "aclrtSynchronizeStream", 1, 0,
              is_cuda ? 999 : kDriverError);
    for (int call = 0; call < 3 * kMaxStuck; ++call) {
      const auto faults = copier->copy(0, Direction::ToPool, work.plan, work.arenas);
      ASSERT_THAT(items_of(faults), ElementsAre(0));
      const bool refused = call >= kMaxStuck;
      EXPECT_THAT(faults[0].error.message,
                  HasSubstr(refused ? "no more are started" : "may still be copying"));
      EXPECT_FALSE(refused && faults[0].may_be_in_flight);
    }
    EXPECT_EQ(sim->count("streams"), kMaxStuck);
    EXPECT_LE(sim->count("pinned_buffers"), kMaxStuck + 1);
    EXPECT_EQ(sim->count("violations"), 0);

    sim->reset();
    ASSERT_EQ(sim->pose_as(GetParam().version), 0);
    expect_copies(work);
    EXPECT_EQ(sim->count("streams"), 1);
    EXPECT_LE(sim->count("pinned_buffers"), 1);
  }
}

INSTANTIATE_TEST_SUITE_P(Simulated, Stuck,
                         testing::Values(Target{"ascend", "7.0"}, Target{"ascend", "8.1"},
                                         Target{"ascend", "8.1", true},
                                         Target{"cuda", "13.0", true}));

}  // namespace
}  // namespace npukit::test
