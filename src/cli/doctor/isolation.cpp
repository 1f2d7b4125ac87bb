#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>

#include "base/errors.h"
#include "base/file.h"
#include "cli/doctor/checks.h"

namespace npukit::cli::doctor {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kPollMilliseconds = 20;

// Each finding goes to the parent as a line of JSON.
[[noreturn]] void be_child(const std::function<void(const Sink&)>& checks, int pipe) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(STDERR_FILENO, STDOUT_FILENO);  // CANN can log there.
  const Sink send = [&](const Finding& finding) {
    (void)write_all(pipe, "the doctor", json_line(to_json(finding)));
  };
  try {
    checks(send);
  } catch (const std::exception& error) {
    send({.name = "aborted",
          .summary = error.what(),
          .verdict = Verdict::Problem,
          .remedy = kReportIt});
  }
  std::exit(0);
}

// Reports the whole lines that have come, and tells whether anything did.
bool relay(FileDescriptor& pipe, std::string& pending, const Sink& report) {
  pollfd readable{pipe.get(), POLLIN};
  if (poll(&readable, 1, kPollMilliseconds) <= 0) return false;
  std::array<char, 4096> buffer{};
  const ssize_t count = read(pipe.get(), buffer.data(), buffer.size());
  if (count <= 0) {
    pipe.close();
    return false;
  }
  pending.append(buffer.data(), count);
  for (std::size_t end = 0; (end = pending.find('\n')) != std::string::npos;
       pending.erase(0, end + 1)) {
    report(finding_from(Json::parse(pending.substr(0, end))));
  }
  return true;
}

Status supervise(const std::function<void(const Sink&)>& checks, std::chrono::milliseconds timeout,
                 const Sink& report) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno(errno, "make a pipe");
  FileDescriptor reader(ends[0]);
  FileDescriptor writer(ends[1]);
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) return fail_errno(errno, "start a process");
  if (child == 0) be_child(checks, writer.get());
  writer.close();

  std::string pending;
  int status = 0;
  for (auto heard = Clock::now(); waitpid(child, &status, WNOHANG) == 0;) {
    if (relay(reader, pending, report)) heard = Clock::now();
    if (Clock::now() - heard < timeout) continue;
    kill(child, SIGKILL);  // One that hangs in a driver may never end, so it is not waited for.
    return fail(ErrorCode::Timeout, "the check after the last one shown hung for {:g} s",
                std::chrono::duration<double>(timeout).count());
  }
  while (relay(reader, pending, report)) {
  }
  if (status == 0) return {};
  return fail(ErrorCode::Device, "the check after the last one shown crashed: {}",
              WIFSIGNALED(status) ? strsignal(WTERMSIG(status))
                                  : fmt::format("exit status {}", WEXITSTATUS(status)));
}

}  // namespace

void run_isolated(const std::function<void(const Sink&)>& checks, std::chrono::milliseconds timeout,
                  const Sink& report) {
  if (const Status ended = supervise(checks, timeout, report); !ended) {
    Finding finding{"aborted"};
    finding.flag(
        Verdict::Problem, ended.error().message,
        fmt::format("See that the driver suits the runtime's release, and look in `dmesg`. {}",
                    kReportIt));
    report(finding);
  }
}

}  // namespace npukit::cli::doctor
