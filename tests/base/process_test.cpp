#include "base/process.h"

#include <unistd.h>

#include <csignal>

#include "support/results.h"

namespace npukit::test {
namespace {

constexpr std::chrono::seconds kLongTimeout{60};

TEST(Process, GivesBothStreamsAndTheStatus) {
  const Program program{{"sh", "-c", "echo \"$1 $WORD\"; echo bad >&2; exit 3", "sh", "$(x)"},
                        {{"WORD", "set"}}};
  const Captured captured = must(run_captured(program, kLongTimeout));
  EXPECT_EQ(std::tie(captured.status, captured.output, captured.errors),
            std::tuple(3, "$(x) set\n", "bad\n"));
  EXPECT_EQ(must(run_captured({{"head", "-c", "300000", "/dev/zero"}}, kLongTimeout)).output.size(),
            300000);
}

TEST(Process, NamesAMissingOrHangingProgram) {
  EXPECT_TRUE(failed_with(run_captured({{"no-such-program"}}, kLongTimeout), ErrorCode::NotFound,
                          "no-such-program"));
  EXPECT_TRUE(failed_with(run_captured({{"sleep", "600"}}, std::chrono::milliseconds(20)),
                          ErrorCode::Timeout, "sleep did not finish"));
}

TEST(Process, PassesSignalsOn) {
  bool sent = false;
  const auto once = [&](pid_t) {
    if (!std::exchange(sent, true)) kill(getpid(), SIGTERM);
  };
  EXPECT_EQ(must(run_attached({{"sleep", "600"}}, once, std::chrono::milliseconds(1))),
            128 + SIGTERM);
}

}  // namespace
}  // namespace npukit::test
