#include "base/transient_path.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <vector>

namespace npukit {
namespace {

constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

// Changed only while those signals are blocked.
std::vector<const char*> unfinished;

void remove_path(const char* path) {
  if (::unlink(path) != 0) ::rmdir(path);
}

void remove_unfinished(int signal) {
  std::for_each(unfinished.rbegin(), unfinished.rend(), remove_path);
  ::raise(signal);
}

template <typename Change>
void change_unfinished(Change change) {
  sigset_t blocked;
  sigset_t previous;
  sigemptyset(&blocked);
  for (const int signal : kEndingSignals) sigaddset(&blocked, signal);
  pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  change();
  for (const int signal : kEndingSignals) {
    struct sigaction action{};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_DFL) continue;
    action.sa_handler = remove_unfinished;
    action.sa_flags = static_cast<int>(SA_RESETHAND);
    ::sigaction(signal, &action, nullptr);
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

}  // namespace

TransientPath::TransientPath(std::string path) : path_(std::move(path)) {
  change_unfinished([&] { unfinished.push_back(path_.c_str()); });
}

TransientPath::~TransientPath() {
  remove_path(path_.c_str());
  change_unfinished([&] { std::erase(unfinished, path_.c_str()); });
}

}  // namespace npukit
