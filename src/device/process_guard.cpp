#include "device/process_guard.h"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/errors.h"
#include "base/file.h"
#include "base/parent_only.h"

namespace npukit::device {
namespace {

std::atomic<bool> exiting{false};

// A pid would not do: a child in a new namespace can have its parent's.
std::uint64_t process_generation() { return std::uint64_t{fork_count()} + 1; }

}  // namespace

Status ProcessGuard::check() const {
  const std::uint64_t claimed = generation_.load();
  if (claimed != 0 && claimed != process_generation()) {
    return fail(ErrorCode::Device,
                "cannot use a device in a forked child of a process that had initialised its "
                "runtime: start the child with spawn or exec, or fork earlier");
  }
  if (exiting.load()) return fail(ErrorCode::Closed, "cannot use a device: the process is exiting");
  return {};
}

Status ProcessGuard::claim() {
  if (generation_.load() == 0 && generation_.exchange(process_generation()) == 0) watch_for_exit();
  return check();
}

void ProcessGuard::watch_for_exit() {
  std::atexit([] { exiting = true; });
}

Result<std::optional<int>> host_memory_or(const void* pointer, const Error& error) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return Failure(error);
  const FileDescriptor reader(ends[0]);
  const FileDescriptor writer(ends[1]);
  // Where a load would fault, the kernel answers EFAULT.
  if (syscall(SYS_write, writer.get(), pointer, std::size_t{1}) != 1) return Failure(error);
  return std::nullopt;
}

}  // namespace npukit::device
