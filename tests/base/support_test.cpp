// Descriptors that stay with the parent, and the log's level.
#include <fcntl.h>
#include <gmock/gmock.h>

#include <cstdlib>

#include "base/log.h"
#include "base/parent_only.h"
#include "support/process.h"

namespace npukit::test {
namespace {

ParentDescriptor open_null() {
  return ParentDescriptor::from([] { return open("/dev/null", O_RDWR); });
}

TEST(ParentDescriptor, IsClosedInAChildAndNowhereElse) {
  const ParentDescriptor file = open_null();
  const int number = file.get();
  const std::uint32_t forks = fork_count();
  RUN_IN_CHILD({
    EXPECT_FALSE(file);
    EXPECT_EQ(fcntl(number, F_GETFD), -1);
    EXPECT_EQ(fork_count(), forks + 1);
  });
  EXPECT_NE(fcntl(file.get(), F_GETFD), -1);
  EXPECT_EQ(fork_count(), forks);
}

TEST(ParentDescriptor, NeverStandsInForAStandardStream) {
  RUN_IN_CHILD({
    close(STDIN_FILENO);
    EXPECT_GT(open_null().get(), STDERR_FILENO);
  });
}

TEST(ParentDescriptor, EndsItsLocksThoughTheFileIsStillShared) {
  const FileDescriptor shared(memfd_create("locked", 0));
  const FileDescriptor rival(open(fmt::format("/proc/self/fd/{}", shared.get()).c_str(), O_RDWR));
  struct flock whole{.l_type = F_WRLCK, .l_whence = SEEK_SET};
  auto file = ParentDescriptor::for_locks([&] { return dup(shared.get()); });
  ASSERT_EQ(fcntl(file.get(), F_OFD_SETLK, &whole), 0);
  EXPECT_EQ(fcntl(rival.get(), F_OFD_SETLK, &whole), -1);
  file = {};
  EXPECT_EQ(fcntl(rival.get(), F_OFD_SETLK, &whole), 0);
}

bool is_logged(LogLevel level, const char* setting) {
  setenv("NPUKIT_LOG", setting, 1);
  testing::internal::CaptureStderr();
  write_log(level, "message");
  unsetenv("NPUKIT_LOG");
  return !testing::internal::GetCapturedStderr().empty();
}

TEST(Log, ALevelIsReadInAnyCaseAndAnUnknownOneHidesNoWarning) {
  EXPECT_TRUE(is_logged(LogLevel::Debug, "DEBUG"));
  EXPECT_TRUE(is_logged(LogLevel::Warning, "verbose"));
  EXPECT_FALSE(is_logged(LogLevel::Info, "verbose"));
  EXPECT_FALSE(is_logged(LogLevel::Warning, "error"));
  EXPECT_FALSE(is_logged(LogLevel::Warning, "off"));
}

}  // namespace
}  // namespace npukit::test
