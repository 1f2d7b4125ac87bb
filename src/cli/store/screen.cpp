#include "cli/store/screen.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <tuple>

#include "cli/terminal.h"

namespace npukit::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The alternate screen, with no cursor and no wrapping; and the reverse.
constexpr std::string_view kEnter = "\x1b[?1049h\x1b[?25l\x1b[?7l";
constexpr std::string_view kLeave = "\x1b[?7h\x1b[?25h\x1b[?1049l";

// The terminal may have hung up.
void send(std::string_view text) { std::ignore = write_all(STDOUT_FILENO, "the terminal", text); }

FileDescriptor watch_signals() {
  sigset_t watched;
  sigemptyset(&watched);
  for (const int one : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    sigaddset(&watched, one);
  }
  pthread_sigmask(SIG_BLOCK, &watched, nullptr);
  return FileDescriptor(signalfd(-1, &watched, SFD_CLOEXEC));
}

}  // namespace

bool Screen::is_available() { return is_terminal(STDOUT_FILENO); }

Screen::Screen() : signals_(watch_signals()) { enter(); }
Screen::~Screen() { leave(); }

void Screen::enter() {
  if (termios settings{}; tcgetattr(STDIN_FILENO, &settings) == 0) {
    keyboard_ = settings;
    settings.c_lflag &= ~(ICANON | ECHO);
    settings.c_cc[VMIN] = 1;
    tcsetattr(STDIN_FILENO, TCSANOW, &settings);
  }
  send(kEnter);
}

void Screen::leave() {
  send(kLeave);
  if (keyboard_) tcsetattr(STDIN_FILENO, TCSANOW, &*keyboard_);
}

void Screen::show(std::string text) {
  text_ = std::move(text);
  draw();
}

void Screen::draw() const {
  winsize size{};
  ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  std::string frame = "\x1b[H\x1b[K";
  int row = 1;
  for (const char c : text_) {
    if (c == '\n' && row++ == size.ws_row) break;
    frame += c == '\n' ? "\r\n\x1b[K" : std::string(1, c);
  }
  send(frame + "\x1b[J");
}

bool Screen::handle_signal() {
  signalfd_siginfo signal{};
  if (read(signals_.get(), &signal, sizeof signal) != sizeof signal) return false;
  if (signal.ssi_signo == SIGTSTP) {
    leave();
    raise(SIGSTOP);
    enter();
  } else if (signal.ssi_signo != SIGWINCH) {
    return false;
  }
  draw();
  return true;
}

bool Screen::wait(std::chrono::milliseconds time) {
  const Clock::time_point end = Clock::now() + time;
  std::array<pollfd, 3> sources = {{{signals_.get(), POLLIN, 0},
                                    {keyboard_ ? STDIN_FILENO : -1, POLLIN, 0},
                                    {STDOUT_FILENO, 0, 0}}};
  const auto& [signals, keyboard, terminal] = sources;
  do {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now());
    if (poll(sources.data(), sources.size(), std::max(static_cast<int>(left.count()), 0)) <= 0) {
      continue;
    }
    if (terminal.revents != 0 || (signals.revents != 0 && !handle_signal())) return false;
    char key = 0;
    if (signals.revents == 0 && keyboard.revents != 0 &&
        (read(STDIN_FILENO, &key, 1) != 1 || key == 'q' || key == 'Q')) {
      return false;
    }
  } while (Clock::now() < end);
  return true;
}

}  // namespace npukit::cli
