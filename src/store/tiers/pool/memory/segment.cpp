#include "store/tiers/pool/memory/segment.h"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <thread>

#include "base/errors.h"
#include "base/size.h"
#include "store/core/pages.h"
#include "store/tiers/pool/index/crash_point.h"
#include "topology/numa.h"

namespace npukit::store {
namespace {

// Our System V keys start with 'N', and a pool draws its own from a range that its id gives. So
// even a segment that has no label yet can be traced to its pool.
constexpr std::uint32_t kKeyTag = 0x4E000000;
constexpr std::uint32_t kKeyMask = 0x00FFFFFF;
constexpr std::uint32_t kKeysPerPool = 1024;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization)
void* const kAttachFailed = reinterpret_cast<void*>(-1);

SegmentLabel label_in(const void* mapping, std::uint64_t segment_bytes) {
  SegmentLabel label;
  std::memcpy(&label, static_cast<const std::byte*>(mapping) + segment_bytes - sizeof label,
              sizeof label);
  return label;
}

bool looks_like_ours(const shmid_ds& status) {
  return (static_cast<std::uint32_t>(status.shm_perm.__key) & ~kKeyMask) == kKeyTag &&
         status.shm_perm.cuid == geteuid() && (status.shm_perm.mode & 0777) == 0600 &&
         status.shm_segsz >= sizeof(SegmentLabel);
}

Result<int> new_segment(std::uint64_t pool_id, std::uint64_t bytes, int flags) {
  for (std::uint32_t attempt = 0; attempt < kKeysPerPool; ++attempt) {
    const auto key = static_cast<key_t>(kKeyTag | ((pool_id + attempt) & kKeyMask));
    if (const int id = shmget(key, bytes, IPC_CREAT | IPC_EXCL | 0600 | flags); id >= 0) return id;
    if (errno != EEXIST) break;
  }
  const int error = errno;
  const char* hint = error == EINVAL   ? " (is kernel.shmmax smaller?)"
                     : error == ENOSPC ? " (is kernel.shmall or kernel.shmmni reached?)"
                     : error == ENOMEM ? " (with vm.overcommit_memory=2, lower max_objects)"
                                       : "";
  return fail_errno(error,
                    fmt::format("make a System V segment of {}{}", format_size(bytes), hint));
}

// Chooses the pages of a whole new segment, before its label takes the first.
Status prepare(std::span<std::byte> whole, std::uint64_t reserved_page_size,
               std::optional<int> numa_node) {
  // The kernel refuses a range that ends within a reserved page.
  if (numa_node) topology::prefer_node(whole, *numa_node);
  if (reserved_page_size != 0) {
    return commit_reserved_pages(whole.last(reserved_page_size), reserved_page_size);
  }
  avoid_oversized_pages(whole);
  return {};
}

}  // namespace

std::string SegmentLabel::pool_name() const {
  return {name.begin(), std::ranges::find(name, '\0')};
}

void Segment::Detach::operator()(std::byte* mapping) const { shmdt(mapping); }

// The kernel aligns a segment only to a page, and huge pages need more: reserve, then map over it.
Result<Segment> Segment::map(int id, std::uint64_t segment_bytes, std::uint64_t alignment) {
  const auto failure = [&](int error) {
    return fail_errno(error, fmt::format("map {} of shared memory", format_size(segment_bytes)));
  };
  void* reserved = mmap(nullptr, segment_bytes + alignment, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) return failure(errno);
  const std::size_t lead = -reinterpret_cast<std::uintptr_t>(reserved) % alignment;
  std::byte* start = static_cast<std::byte*>(reserved) + lead;
  if (shmat(id, start, SHM_REMAP) == kAttachFailed) {
    const int error = errno;
    munmap(reserved, segment_bytes + alignment);
    return failure(error);
  }
  if (lead != 0) munmap(reserved, lead);
  munmap(start + segment_bytes, alignment - lead);
  // A core dump would commit the whole sparse index, and would hold other jobs' prompts.
  madvise(start, segment_bytes, MADV_DONTDUMP);
  // A child attaches afresh. With this mapping it would keep a removed pool's memory in use.
  madvise(start, segment_bytes, MADV_DONTFORK);

  Segment segment;
  segment.mapping_.reset(start);
  segment.range_bytes_ = segment_bytes - page_size();
  segment.id_ = id;
  return segment;
}

Result<Segment> Segment::create(const SegmentLabel& label, std::uint64_t bytes,
                                std::uint64_t reserved_page_size, std::optional<int> numa_node) {
  const std::uint64_t usable = round_up(bytes, page_size());
  const std::uint64_t total =
      round_up(usable + sizeof label, std::max<std::uint64_t>(reserved_page_size, page_size()));
  NPUKIT_ASSIGN(const int id, new_segment(label.pool_id, total,
                                          reserved_page_size != 0 ? SHM_HUGETLB : SHM_NORESERVE));
  crash_point("segment: made");
  auto segment = map(id, total, std::max<std::uint64_t>(reserved_page_size, huge_page_size()));
  if (segment) {
    const Status prepared =
        prepare({segment->mapping_.get(), total}, reserved_page_size, numa_node);
    if (!prepared) segment = Failure(prepared.error());
  }
  if (!segment) {
    remove_segment(id);
    return segment;
  }
  segment->bytes_ = usable;
  // The magic goes last, so that half a label is no label.
  SegmentLabel unmarked = label;
  unmarked.magic = {};
  std::byte* place = segment->mapping_.get() + total - sizeof label;
  std::memcpy(place, &unmarked, sizeof unmarked);
  crash_point("segment: half labelled");
  std::memcpy(place, label.magic.data(), label.magic.size());
  return segment;
}

Result<Segment> Segment::attach(int id, std::uint64_t pool_id, std::uint32_t arena,
                                std::uint64_t bytes) {
  const auto gone = [id] { return fail(ErrorCode::NotFound, "System V segment {} is gone", id); };
  const std::uint64_t usable = round_up(bytes, page_size());
  shmid_ds status{};
  if (shmctl(id, IPC_STAT, &status) != 0 || !looks_like_ours(status) ||
      status.shm_segsz < usable + sizeof(SegmentLabel)) {
    return gone();
  }
  const std::uint64_t total = status.shm_segsz;
  // Reserved pages may be larger than transparent ones. They divide the segment's size.
  const std::uint64_t alignment =
      std::max<std::uint64_t>(std::min(total & -total, 16 * kGiB), huge_page_size());
  NPUKIT_ASSIGN(Segment segment, map(id, round_up(total, page_size()), alignment));
  const SegmentLabel label = label_in(segment.mapping_.get(), total);
  if (label.magic != SegmentLabel::kMagic || label.pool_id != pool_id || label.arena != arena) {
    return gone();
  }
  segment.bytes_ = usable;
  if (arena == SegmentLabel::kIndex) avoid_oversized_pages(segment.memory());
  return segment;
}

bool SegmentInfo::belongs_to(std::uint64_t pool_id) const {
  if (label) return label->pool_id == pool_id;
  return attachments == 0 && ((key - pool_id) & kKeyMask) < kKeysPerPool;
}

bool SegmentInfo::is_unused() const {
  if (attachments == 0) return true;
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(250);
  while (std::chrono::steady_clock::now() < deadline) {
    // Look often: one who lists in a loop can be attached nine tenths of the time.
    std::this_thread::sleep_for(std::chrono::microseconds(20));
    shmid_ds status{};
    if (shmctl(id, IPC_STAT, &status) != 0) return false;
    if (status.shm_nattch == 0) return static_cast<std::uint32_t>(status.shm_perm.__key) == key;
  }
  return false;
}

std::vector<SegmentInfo> list_segments() {
  std::vector<SegmentInfo> segments;
  shm_info totals{};
  const int last = shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&totals));
  for (int place = 0; place <= last; ++place) {
    shmid_ds status{};
    const int id = shmctl(place, SHM_STAT, &status);
    if (id < 0 || !looks_like_ours(status)) continue;
    const void* mapping = shmat(id, nullptr, SHM_RDONLY);
    if (mapping == kAttachFailed) continue;
    SegmentInfo segment{id, static_cast<std::uint32_t>(status.shm_perm.__key), status.shm_segsz,
                        status.shm_nattch, label_in(mapping, status.shm_segsz)};
    shmdt(mapping);
    if (segment.label->magic == decltype(SegmentLabel::magic){}) segment.label.reset();
    if (!segment.label || segment.label->magic == SegmentLabel::kMagic) segments.push_back(segment);
  }
  return segments;
}

void remove_segment(int id) { shmctl(id, IPC_RMID, nullptr); }

}  // namespace npukit::store
