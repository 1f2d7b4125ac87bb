#include "store/core/pages.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>
#include <system_error>
#include <vector>

#include "base/cpu_set.h"
#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"
#include "base/thread.h"
#include "topology/memory.h"

namespace npukit::store {
namespace {

// Older headers lack these, and older kernels answer EINVAL.
constexpr int kPopulateRead = 22;   // It needs Linux 5.14.
constexpr int kPopulateWrite = 23;  // It needs Linux 5.14.
constexpr int kCollapse = 25;       // It needs Linux 6.1.

constexpr std::size_t kUsualHugePageBytes = 2 * kMiB;
constexpr std::size_t kStepBytes = 32 * kMiB;
constexpr std::size_t kMaxCommitThreads = 8;

// Faults the pages in by hand. Others may be writing to them; the values read are not used.
__attribute__((no_sanitize("thread"))) void touch(std::span<std::byte> memory, std::size_t stride) {
  for (std::size_t at = 0; at < memory.size(); at += stride) {
    [[maybe_unused]] const std::byte value = *static_cast<volatile std::byte*>(&memory[at]);
  }
}

Status populate(std::span<std::byte> memory, int advice) {
  if (madvise(memory.data(), memory.size(), advice) == 0) {
    // An emulator may accept advice and ignore it. Where it was followed, this costs little.
    if (advice == kPopulateWrite) touch(memory, page_size());
    return {};
  }
  if (errno == ENOMEM || errno == EFAULT) {
    return fail(ErrorCode::OutOfMemory, "the kernel has no memory to back the pool with");
  }
  touch(memory, page_size());
  return {};
}

std::span<std::byte> step_at(std::span<std::byte> memory, std::size_t offset, std::size_t step) {
  return memory.subspan(offset, std::min(step, memory.size() - offset));
}

}  // namespace

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

std::size_t huge_page_size() {
  const auto text = read_file("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size");
  return parse_integer<std::size_t>(trim(text.value_or(""))).value_or(kUsualHugePageBytes);
}

void avoid_oversized_pages(std::span<std::byte> memory) {
  if (huge_page_size() > kUsualHugePageBytes)
    madvise(memory.data(), memory.size(), MADV_NOHUGEPAGE);
}

Status commit_pages(std::span<std::byte> memory) {
  const std::size_t huge = huge_page_size();
  const std::size_t step = std::max(kStepBytes, huge);
  // It lets a host with shmem_enabled=advise give huge pages at the first fault.
  madvise(memory.data(), memory.size(), MADV_HUGEPAGE);

  std::atomic<std::size_t> next{0};
  std::atomic<std::size_t> committed{0};
  std::mutex mutex;
  Status status;
  const auto work = [&](const std::stop_token&) {
    for (std::size_t offset = 0; (offset = next.fetch_add(step)) < memory.size();) {
      const auto part = step_at(memory, offset, step);
      // Another process may be committing too, so ask again each time.
      Status done =
          topology::require_memory(offset + part.size() - std::min(offset, committed.load()));
      if (done) {
        touch(part, huge);
        promote_to_huge_pages(part.first(part.size() / huge * huge));
        done = populate(part, kPopulateWrite);
        committed += part.size();
      }
      if (done) continue;
      next = memory.size();
      const std::scoped_lock lock(mutex);
      status = done;
    }
  };

  const std::size_t threads =
      std::min({kMaxCommitThreads, allowed_cpus().size(), memory.size() / step});
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() + 1 < threads) helpers.push_back(start_thread("npukit-commit", work));
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads will do.
  }
  work({});
  helpers.clear();
  return status;
}

Status commit_reserved_pages(std::span<std::byte> memory, std::size_t reserved_page_size) {
  // A refused page is SIGBUS to us, but only EFAULT to a system call.
  const FileDescriptor zeros(open("/dev/zero", O_RDONLY | O_CLOEXEC));
  for (std::size_t at = 0; at < memory.size(); at += reserved_page_size) {
    if (read(zeros.get(), &memory[at], 1) != 1) {
      return fail(ErrorCode::OutOfMemory, "the kernel refused a reserved huge page");
    }
  }
  return {};
}

Status release_pages(std::span<std::byte> memory) {
  if (memory.empty() || madvise(memory.data(), memory.size(), MADV_REMOVE) == 0) return {};
  const int error = errno;
  return fail_errno(error, "give shared memory back to the host");
}

std::span<std::byte> map_pages(std::span<std::byte> memory,
                               const std::function<bool(std::span<std::byte>)>& is_wanted) {
  std::span<std::byte> last;
  // It goes in steps, because the kernel holds the address space's lock during each.
  for (std::size_t at = 0; at < memory.size(); at += kStepBytes) {
    // Page tables take memory too.
    if (at % kGiB == kGiB / 2 && !topology::require_memory(0)) break;
    if (!is_wanted(step_at(memory, at, kStepBytes))) break;
    last = step_at(memory, at, kStepBytes);
    if (!populate(last, kPopulateRead)) break;
  }
  return last;
}

void promote_to_huge_pages(std::span<std::byte> memory) {
  madvise(memory.data(), memory.size(), kCollapse);
}

}  // namespace npukit::store
