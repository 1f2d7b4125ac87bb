#include "bind/pages.h"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <vector>

#include "base/errors.h"
#include "base/file.h"
#include "base/size.h"
#include "base/text.h"

namespace npukit::bind {
namespace {

constexpr std::size_t kBatchPages = 4096;

// Without `targets` it only tells where the pages are. glibc has no wrapper.
long move_pages(pid_t pid, std::vector<void*>& pages, const int* targets, int* results) {
  return syscall(SYS_move_pages, long{pid}, pages.size(), pages.data(), targets, results,
                 long{targets != nullptr ? MPOL_MF_MOVE : 0});
}

// Bits of an entry in /proc/PID/pagemap.
constexpr std::uint64_t kPresent = 1ULL << 63;
constexpr std::uint64_t kFileOrShared = 1ULL << 61;
constexpr std::uint64_t kExclusive = 1ULL << 56;

struct Mapping {
  std::uintptr_t start = 0;
  std::uintptr_t end = 0;
  std::uint64_t private_bytes = 0;
  std::uint64_t remote_bytes = 0;  // An upper bound: numa_maps counts shared pages too.
};

std::uintptr_t leading_address(std::string_view text) {
  std::uintptr_t address = 0;
  std::from_chars(text.begin(), text.end(), address, 16);
  return address;
}

// From "7f12 default anon=3 dirty=3 N0=1 N1=2 kernelpagesize_kB=4".
Mapping parse_usage(std::string_view line, int node) {
  const std::string home = fmt::format("N{}=", node);
  std::uint64_t anonymous = 0;
  std::uint64_t remote = 0;
  std::uint64_t page_bytes = 0;
  for (const std::string_view word : split(line, ' ')) {
    const auto count = parse_integer<std::uint64_t>(word.substr(word.find('=') + 1)).value_or(0);
    if (word.starts_with("anon=")) anonymous = count;
    if (word.starts_with('N') && !word.starts_with(home)) remote += count;
    if (word.starts_with("kernelpagesize_kB=")) page_bytes = count * kKiB;
  }
  return {leading_address(line), 0, anonymous * page_bytes,
          std::min(remote, anonymous) * page_bytes};
}

Result<std::vector<Mapping>> private_mappings(pid_t pid, int node) {
  NPUKIT_ASSIGN(const std::string usage, read_file(fmt::format("/proc/{}/numa_maps", pid)));
  NPUKIT_ASSIGN(const std::string maps, read_file(fmt::format("/proc/{}/maps", pid)));
  std::map<std::uintptr_t, std::uintptr_t> ends;
  for (const std::string_view line : split(maps, '\n')) {
    const auto fields = split(line, ' ');  // START-END rw-p ...
    if (fields.size() < 2 || !fields[1].ends_with('p')) continue;
    ends[leading_address(line)] = leading_address(line.substr(line.find('-') + 1));
  }
  std::vector<Mapping> mappings;
  for (const std::string_view line : split(usage, '\n')) {
    Mapping mapping = parse_usage(line, node);
    mapping.end = ends[mapping.start];
    if (mapping.end != 0 && mapping.private_bytes != 0) mappings.push_back(mapping);
  }
  return mappings;
}

class PageWalk {
 public:
  PageWalk(pid_t pid, int node, bool moves) : pid_(pid), node_(node), moves_(moves) {}

  Result<Placement> over(const std::vector<Mapping>& mappings) {
    const std::string path = fmt::format("/proc/{}/pagemap", pid_);
    const FileDescriptor pagemap(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (const int error = errno; !pagemap) return fail_errno(error, "open " + path);
    for (const Mapping& mapping : mappings) {
      placement_.private_bytes += mapping.private_bytes;
      if (mapping.remote_bytes != 0) NPUKIT_TRY(walk(mapping, pagemap));
    }
    return placement_;
  }

 private:
  Status walk(const Mapping& mapping, const FileDescriptor& pagemap) {
    std::vector<std::uint64_t> entries(kBatchPages);
    // Counting down spares the empty end of a large reservation.
    auto unseen = static_cast<std::int64_t>(mapping.private_bytes / page_bytes_);
    for (std::uintptr_t at = mapping.start; at < mapping.end && unseen > 0;) {
      const std::size_t wanted = std::min(kBatchPages, (mapping.end - at) / page_bytes_);
      const ssize_t bytes = pread(pagemap.get(), entries.data(), wanted * sizeof entries[0],
                                  static_cast<off_t>(at / page_bytes_ * sizeof entries[0]));
      if (bytes <= 0) break;  // The process has ended.
      std::vector<void*> pages;
      for (std::size_t i = 0; i < bytes / sizeof entries[0]; ++i, at += page_bytes_) {
        if ((entries[i] & (kPresent | kFileOrShared | kExclusive)) != (kPresent | kExclusive))
          continue;
        pages.push_back(reinterpret_cast<void*>(at));
        --unseen;
      }
      NPUKIT_TRY(place(pages));
    }
    return {};
  }

  Status place(std::vector<void*>& pages) {
    NPUKIT_TRY(keep_remote(pages));
    const std::size_t remote = pages.size();
    if (moves_ && remote != 0) {
      const std::vector<int> targets(remote, node_);
      std::vector<int> results(remote);
      if (move_pages(pid_, pages, targets.data(), results.data()) < 0 && errno != ENOENT &&
          errno != ENOMEM) {
        return fail_errno(errno, fmt::format("move pages to node {}", node_));
      }
      NPUKIT_TRY(keep_remote(pages));  // Older kernels do not fill in every result.
    }
    placement_.moved_bytes += (remote - pages.size()) * page_bytes_;
    placement_.remote_bytes += pages.size() * page_bytes_;
    return {};
  }

  Status keep_remote(std::vector<void*>& pages) const {
    if (pages.empty()) return {};
    std::vector<int> nodes(pages.size());
    if (move_pages(pid_, pages, nullptr, nodes.data()) < 0) {
      return fail_errno(errno, "call move_pages");
    }
    std::size_t kept = 0;
    for (std::size_t i = 0; i < nodes.size(); ++i) {
      if (nodes[i] >= 0 && nodes[i] != node_) pages[kept++] = pages[i];
    }
    pages.resize(kept);
    return {};
  }

  pid_t pid_;
  int node_;
  bool moves_;
  std::size_t page_bytes_ = sysconf(_SC_PAGESIZE);
  Placement placement_;
};

}  // namespace

Result<Placement> survey_pages(pid_t pid, int node) {
  NPUKIT_ASSIGN(const auto mappings, private_mappings(pid, node));
  if (auto exact = PageWalk(pid, node, false).over(mappings)) return exact;
  Placement bound;  // Most containers forbid move_pages, even to ask.
  for (const Mapping& mapping : mappings) {
    bound.private_bytes += mapping.private_bytes;
    bound.remote_bytes += mapping.remote_bytes;
  }
  return bound;
}

Result<Placement> migrate_private_pages(pid_t pid, int node) {
  NPUKIT_ASSIGN(const auto mappings, private_mappings(pid, node));
  return PageWalk(pid, node, true).over(mappings);
}

}  // namespace npukit::bind
