#include "base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <filesystem>
#include <random>
#include <vector>

namespace npukit {
namespace {

constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP, SIGXFSZ};

// Changed only while those signals are blocked.
std::vector<const char*> unfinished;

void remove_unfinished(int signal) {
  for (const char* path : unfinished) ::unlink(path);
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

Failure already_there(const std::string& path) {
  return fail(ErrorCode::AlreadyExists, "{} exists already: pass --force to replace it", path);
}

}  // namespace

Status OutputFile::check_target(const std::string& path, bool replace) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return {};
  if (!S_ISREG(status.st_mode))
    return fail(ErrorCode::InvalidArgument, "cannot write {}: it is not a regular file", path);
  if (!replace) return already_there(path);
  return {};
}

Result<std::unique_ptr<OutputFile>> OutputFile::create(const std::string& path, bool replace) {
  NPUKIT_TRY(check_target(path, replace));
  std::random_device random;
  // Absolute, so that SQLite cannot take it for a URI.
  std::string temporary = std::filesystem::absolute(path).replace_filename(
      fmt::format(".npukit-{:08x}{:08x}.part", random(), random()));
  FileDescriptor file(::open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return fail_errno(errno, "create " + path);
  return std::make_unique<OutputFile>(path, std::move(temporary), std::move(file), replace);
}

OutputFile::OutputFile(std::string path, std::string temporary, FileDescriptor file, bool replace)
    : path_(std::move(path)),
      temporary_(std::move(temporary)),
      file_(std::move(file)),
      replace_(replace) {
  change_unfinished([&] { unfinished.push_back(temporary_.c_str()); });
}

OutputFile::~OutputFile() {
  ::unlink(temporary_.c_str());
  change_unfinished([&] { std::erase(unfinished, temporary_.c_str()); });
}

void OutputFile::flush() {
  if (status_) status_ = write_all(file_.get(), path_, buffer_);
  buffer_.clear();
}

Status OutputFile::finish() {
  if (!file_) return status_;
  flush();
  if (status_ && ::fdatasync(file_.get()) != 0) status_ = fail_errno(errno, "write " + path_);
  file_.close();
  buffer_.shrink_to_fit();
  return status_;
}

Status OutputFile::commit() {
  NPUKIT_TRY(finish());
  if (!replace_) {
    // Unlike a rename, a link cannot replace a file that appeared in the meantime.
    if (::link(temporary_.c_str(), path_.c_str()) == 0) return {};
    if (errno == EEXIST) return already_there(path_);
    NPUKIT_TRY(check_target(path_, false));  // This file system has no links.
  }
  if (::rename(temporary_.c_str(), path_.c_str()) != 0) return fail_errno(errno, "create " + path_);
  return {};
}

}  // namespace npukit
