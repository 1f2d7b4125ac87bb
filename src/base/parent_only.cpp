#include "base/parent_only.h"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

namespace npukit {

std::atomic<std::uint32_t> detail::forks{0};

namespace {

// A descriptor is opened and listed, or unlisted and closed, under the mutex, which a fork takes.
struct ParentFiles {
  std::mutex mutex;
  std::set<FileDescriptor*> files;
};

// Never destroyed: another static's destructor may close a descriptor.
ParentFiles& parent_files() {
  static ParentFiles& all = *std::make_unique<ParentFiles>().release();
  return all;
}

void close_parent_files() {
  for (FileDescriptor* file : parent_files().files) file->close();
  detail::forks.fetch_add(1, std::memory_order_relaxed);
  parent_files().mutex.unlock();
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork([] { parent_files().mutex.lock(); }, [] { parent_files().mutex.unlock(); },
                 close_parent_files);
}

}  // namespace

ParentDescriptor ParentDescriptor::from(const std::function<int()>& open) {
  auto file = std::make_unique<FileDescriptor>();
  ParentDescriptor made;
  std::unique_lock lock(parent_files().mutex);
  *file = FileDescriptor(open());
  if (*file && file->get() <= STDERR_FILENO) {
    *file = FileDescriptor(fcntl(file->get(), F_DUPFD_CLOEXEC, STDERR_FILENO + 1));
  }
  const int error = errno;
  if (*file) {
    parent_files().files.insert(file.get());
    made.file_.reset(file.release());
  }
  lock.unlock();
  errno = error;
  return made;
}

ParentDescriptor ParentDescriptor::for_locks(const std::function<int()>& open) {
  ParentDescriptor made = from(open);
  made.file_.get_deleter().has_locks = true;
  return made;
}

void ParentDescriptor::Close::operator()(FileDescriptor* file) const {
  const std::scoped_lock lock(parent_files().mutex);
  parent_files().files.erase(file);
  // A child between fork and exec may still share the descriptor, so closing it is not enough.
  struct flock everything{.l_type = F_UNLCK, .l_whence = SEEK_SET};
  if (has_locks) fcntl(file->get(), F_OFD_SETLK, &everything);
  std::default_delete<FileDescriptor>()(file);
}

}  // namespace npukit
