// What only C++ callers can do with a session. tests/python covers the rest through MsProfiler.
#include <gmock/gmock.h>
#include <unistd.h>

#include <thread>

#include "base/file.h"
#include "npukit/profile.h"
#include "simulator/client.h"

namespace npukit::profile {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;

class Recording : public testing::Test {
 protected:
  void SetUp() override {
    std::filesystem::create_directories(folder_);
    setenv("NPUKIT_SIM_PROF_LOG", (folder_ / "log").c_str(), 1);
  }

  void TearDown() override {
    EXPECT_THAT(calls(), Not(HasSubstr("violation")));
    std::filesystem::remove_all(folder_);
  }

  Session started() {
    Session session = Session::open({.path = folder_ / "out"}).value();
    EXPECT_TRUE(session.step());
    return session;
  }
  std::string calls() { return read_file(folder_ / "log").value_or(""); }

  const sim::Client runtime_{"ascend"};
  const std::filesystem::path folder_ =
      testing::TempDir() + "npukit-session-" + std::to_string(getpid());
};

TEST_F(Recording, TheDestructorCleansUpEvenWithARangeOpen) {
  Range range;
  {
    Session session = started();
    range = session.range("outlives").value();
  }
  range.reset();
  EXPECT_THAT(calls(), EndsWith("aclprofRangeStop\naclprofDestroyStamp\naclprofStop\n"
                                "aclprofDestroyConfig\naclprofFinalize\n"));
}

TEST_F(Recording, ThreadsReportAndEndRangesWhileItStops) {
  Session session = started();
  Range handed_over = session.range("crosses threads").value();
  std::jthread([&] { handed_over.reset(); }).join();
  EXPECT_THAT(calls(), EndsWith("aclprofRangeStop\naclprofDestroyStamp\n"));

  const auto work = [&] {
    for (int i = 0; i < 100; ++i) {
      const auto range = session.range("work");
      EXPECT_TRUE(range && session.report({"kernel", TaskType::AiVector, 8}));
    }
  };
  const std::jthread other(work);
  work();
  EXPECT_TRUE(session.stop());
}

TEST_F(Recording, ASecondSessionIsBusyAndLeavesTheFirstRunning) {
  Session first = started();
  Session second = Session::open({.path = folder_ / "other"}).value();
  const Status refused = second.step();
  ASSERT_FALSE(refused);
  EXPECT_EQ(refused.error().code, ErrorCode::Busy);
  EXPECT_TRUE(first.report({"kernel"}));
  EXPECT_TRUE(first.finish());
}

}  // namespace
}  // namespace npukit::profile
