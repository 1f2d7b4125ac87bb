#include "bind/journal_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <thread>

#include "base/environment.h"
#include "base/errors.h"
#include "topology/files.h"

namespace npukit::bind {
namespace {

constexpr std::chrono::seconds kLockTimeout(60);
constexpr std::chrono::milliseconds kLockPause(2);

// Not XDG_RUNTIME_DIR: a service and its owner's shell must find the same folder.
std::string folder_path() {
  if (auto path = environment("NPUKIT_BIND_JOURNAL")) return *path;
  if (geteuid() == 0 && access("/run", W_OK) == 0) return "/run/npukit-bind";
  return fmt::format("/tmp/npukit-bind-{}", geteuid());
}

Failure no_folder(const Error& cause) {
  return fail(cause.code, "{}; set NPUKIT_BIND_JOURNAL to a folder of your own for the journal",
              cause.message);
}

}  // namespace

Result<JournalFolder> JournalFolder::lock() {
  std::string path = folder_path();
  if (const Status made = topology::make_folders(path); !made) return no_folder(made.error());
  const FileDescriptor folder(
      ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat info{};
  if (!folder || fstat(folder.get(), &info) != 0) {
    const int error = errno;
    return no_folder(fail_errno(error, "open " + path).value());
  }
  // A journal says which masks to write where, so nobody else may be able to plant one.
  if (info.st_uid != geteuid() || (info.st_mode & S_IWOTH) != 0) {
    return no_folder({ErrorCode::PermissionDenied, "another user can write to " + path});
  }
  FileDescriptor lock(
      openat(folder.get(), "lock", O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (const int error = errno; !lock)
    return no_folder(fail_errno(error, "write to " + path).value());
  const auto deadline = std::chrono::steady_clock::now() + kLockTimeout;
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0) {
    if (const int error = errno; error != EWOULDBLOCK) return fail_errno(error, "lock " + path);
    if (std::chrono::steady_clock::now() > deadline) {
      return fail(ErrorCode::Timeout, "{}/lock stayed held for {} s; is an `npukit bind` stopped?",
                  path, kLockTimeout.count());
    }
    std::this_thread::sleep_for(kLockPause);
  }
  return JournalFolder(std::move(path), std::move(lock));
}

// Closing would not do: a child forked meanwhile has the descriptor too.
JournalFolder::~JournalFolder() {
  if (lock_) flock(lock_.get(), LOCK_UN);
}

JournalFolder::Contents JournalFolder::read() const {
  Contents contents;
  for (const std::string& name : topology::names_in(path_)) {
    if (!name.ends_with(".journal")) continue;
    if (auto journal = read_named(name)) {
      contents.journals.push_back(std::move(*journal));
    } else {
      contents.problems.push_back(journal.error().message);
    }
  }
  return contents;
}

Result<Journal> JournalFolder::read(const Thread& process) const {
  auto journal = read_named(Journal::of(process).file_name());
  if (journal && !journal->is_from_this_boot()) {
    return fail(ErrorCode::NotFound, "the journal of process {} is from an earlier boot",
                process.id);
  }
  return journal;
}

Result<Journal> JournalFolder::read_named(const std::string& name) const {
  const std::string path = path_ + "/" + name;
  NPUKIT_ASSIGN(const std::string text, topology::read_text(path));
  auto journal = parse_journal(text);
  if (journal && journal->file_name() != name) {
    journal = fail(ErrorCode::Corrupt, "it describes another process than its name does");
  }
  if (journal) return journal;
  return fail(journal.error().code, "cannot use {}: {}; {}", path, journal.error().message,
              journal.error().code == ErrorCode::Incompatible ? "use the npukit that wrote it"
                                                              : "delete it to go on");
}

// No fsync: masks do not outlive the kernel, so a journal need not either.
Status JournalFolder::write(const Journal& journal) const {
  const std::string draft = path_ + "/draft";
  const std::string path = path_ + "/" + journal.file_name();
  if (const Status written = topology::write_text(draft, format_journal(journal)); !written) {
    return no_folder(written.error());
  }
  if (std::rename(draft.c_str(), path.c_str()) == 0) return {};
  const int error = errno;
  return fail_errno(error, "write " + path);
}

void JournalFolder::remove(const Journal& journal) const {
  unlink((path_ + "/" + journal.file_name()).c_str());
}

}  // namespace npukit::bind
