#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <memory>
#include <optional>

#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"

namespace npukit {
namespace {

constexpr std::size_t kMaxCapturedBytes = 16 * kMiB;
constexpr int kExitPollMilliseconds = 20;

std::vector<char*> pointers_to(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_of(const Program& program) {
  std::vector<std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!program.environment.contains(variable.substr(0, variable.find('=')))) {
      variables.push_back(variable);
    }
  }
  for (const auto& [name, value] : program.environment) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  return variables;
}

// With `outputs`, the program writes to them, has no input, and leads a process group of its own.
Result<pid_t> spawn(const Program& program, std::optional<std::array<int, 2>> outputs) {
  if (program.arguments.empty()) return fail(ErrorCode::InvalidArgument, "no program was named");
  std::vector<std::string> arguments = program.arguments;
  std::vector<std::string> variables = environment_of(program);
  const std::vector<char*> argv = pointers_to(arguments);
  const std::vector<char*> envp = pointers_to(variables);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (outputs) {
    posix_spawn_file_actions_adddup2(&actions, (*outputs)[0], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, (*outputs)[1], STDERR_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  posix_spawnattr_setflags(&attributes, outputs ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP
                                                : POSIX_SPAWN_SETSIGMASK);
  pid_t pid = 0;
  const int error = posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), envp.data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail_errno(error, "run " + arguments[0]);
  return pid;
}

// Nothing while the program runs.
Result<std::optional<int>> poll_status(pid_t pid) {
  int status = 0;
  const pid_t ended = waitpid(pid, &status, WNOHANG);
  if (ended < 0) return fail_errno(errno, "wait for a program");
  if (ended == 0) return std::nullopt;
  return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

struct Pipe {
  FileDescriptor reader;
  FileDescriptor writer;

  static Result<Pipe> open() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return fail_errno(errno, "make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    return Pipe{FileDescriptor(ends[0]), FileDescriptor(ends[1])};
  }

  // One read takes all that a pipe of the default size can hold.
  void drain_into(std::string& text) {
    std::string buffer(kMiB, '\0');
    const ssize_t count = reader ? read(reader.get(), buffer.data(), buffer.size()) : 0;
    if (count == 0) reader.close();
    if (count > 0)
      text.append(buffer, 0, std::min<std::size_t>(count, kMaxCapturedBytes - text.size()));
  }
};

}  // namespace

Result<Captured> run_captured(const Program& program, std::chrono::milliseconds timeout,
                              const std::function<bool()>& interrupted) {
  NPUKIT_ASSIGN(Pipe output, Pipe::open());
  NPUKIT_ASSIGN(Pipe errors, Pipe::open());
  NPUKIT_ASSIGN(const pid_t pid, spawn(program, {{output.writer.get(), errors.writer.get()}}));
  output.writer.close();
  errors.writer.close();

  Captured captured;
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  bool was_interrupted = false;
  while (std::chrono::steady_clock::now() < deadline) {
    was_interrupted = interrupted && interrupted();
    if (was_interrupted) break;
    // The program's end is what counts: a daemon that it started may keep the pipes open.
    std::array<pollfd, 2> pipes = {{{output.reader.get(), POLLIN}, {errors.reader.get(), POLLIN}}};
    poll(pipes.data(), pipes.size(), output.reader || errors.reader ? kExitPollMilliseconds : 1);
    NPUKIT_ASSIGN(const auto status, poll_status(pid));
    output.drain_into(captured.output);
    errors.drain_into(captured.errors);
    if (!status) continue;
    captured.status = *status;
    return captured;
  }
  kill(-pid, SIGKILL);
  // One that hangs in a driver cannot be killed, so do not wait long.
  for (int wait = 0; wait < 50 && !poll_status(pid).value_or(0); ++wait) {
    poll(nullptr, 0, kExitPollMilliseconds);
  }
  if (was_interrupted) return fail(ErrorCode::Closed, "{} was interrupted", program.arguments[0]);
  return fail(ErrorCode::Timeout, "{} did not finish within {:g} s", program.arguments[0],
              std::chrono::duration<double>(timeout).count());
}

Result<int> run_attached(const Program& program, const std::function<void(pid_t)>& while_running,
                         std::chrono::milliseconds interval) {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, number);
  }
  sigset_t previous;
  pthread_sigmask(SIG_BLOCK, &watched, &previous);
  const auto restore = [](const sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); };
  const std::unique_ptr<const sigset_t, decltype(restore)> blocked(&previous);

  NPUKIT_ASSIGN(const pid_t pid, spawn(program, std::nullopt));
  const timespec pause{interval.count() / 1000, interval.count() % 1000 * 1'000'000};
  for (;;) {
    siginfo_t received{};
    const int number = sigtimedwait(&watched, &received, &pause);
    // A terminal sends its signals to the whole process group, so the program has those already.
    // But it tells only the session's leader of a hang-up.
    const bool has_it =
        received.si_code == SI_KERNEL && (number != SIGHUP || getsid(0) != getpid());
    if (number > 0 && number != SIGCHLD && !has_it) kill(pid, number);
    NPUKIT_ASSIGN(const auto status, poll_status(pid));
    if (status) return *status;
    if (while_running) while_running(pid);
  }
}

}  // namespace npukit
