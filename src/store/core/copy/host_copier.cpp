#include "store/core/copy/host_copier.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <iterator>
#include <vector>

#include "base/environment.h"
#include "base/log.h"
#include "base/size.h"
#include "base/text.h"
#include "store/core/copy/copy_threads.h"
#include "store/core/copy/kernel.h"
#include "topology/numa.h"

namespace npukit::store {
namespace {

// A smaller plan is likely to be read soon, and fits in the cache.
constexpr std::size_t kMinStreamedBytes = 256 * kKiB;
constexpr std::size_t kBytesPerThread = 512 * kKiB;
// A task starts with nothing prefetched, so long ones are faster, but the last one is a wait.
constexpr std::size_t kMinTaskBytes = 128 * kKiB;
constexpr std::size_t kMaxTaskBytes = 2 * kMiB;
constexpr std::size_t kTasksInTheRest = 16;
// Touching a piece this early gives its page walk time to end before the kernel prefetches it.
constexpr std::size_t kTransfersAhead = 4;
// More threads than this rarely add bandwidth on one node, and they are the engine's cores.
constexpr std::size_t kDefaultThreads = 4;

struct Position {
  std::size_t transfer;
  std::size_t offset;
};

struct CopyTask {
  Position start;
  std::size_t bytes;
};

// Tasks shrink towards the end, so that the threads finish together.
std::vector<CopyTask> split_into_tasks(std::span<const Transfer> plan, std::size_t total) {
  std::vector<CopyTask> tasks;
  std::size_t offset = 0;
  for (std::size_t i = 0; i < plan.size(); ++i) {
    while (offset < plan[i].size) {
      const std::size_t bytes = std::clamp(total / kTasksInTheRest / kMinTaskBytes * kMinTaskBytes,
                                           kMinTaskBytes, kMaxTaskBytes);
      tasks.push_back({{i, offset}, bytes});
      offset += bytes;
      total -= std::min(total, bytes);
    }
    offset -= plan[i].size;
  }
  return tasks;
}

void stream(Direction direction, std::span<const Transfer> plan, Position at, std::size_t bytes) {
  const auto kernel = copy_kernels().front().copy;
  const auto from = direction == Direction::ToPool ? &Transfer::user : &Transfer::pool;
  const auto to = direction == Direction::ToPool ? &Transfer::pool : &Transfer::user;
  for (; bytes > 0 && at.transfer < plan.size(); at = {at.transfer + 1, 0}) {
    const Transfer& transfer = plan[at.transfer];
    const std::size_t size = std::min(bytes, transfer.size - at.offset);
    bytes -= size;
    std::span<const std::byte> upcoming;
    if (bytes > 0 && at.transfer + 1 < plan.size()) {
      upcoming = {plan[at.transfer + 1].*from, plan[at.transfer + 1].size};
    }
    if (at.transfer + kTransfersAhead < plan.size()) {
      __builtin_prefetch(plan[at.transfer + kTransfersAhead].*from, 0, 2);
    }
    kernel(transfer.*to + at.offset, transfer.*from + at.offset, size, upcoming);
  }
}

std::size_t wanted_threads() {
  const auto text = environment("NPUKIT_COPY_THREADS");
  if (!text) return kDefaultThreads;
  if (const auto count = parse_integer<std::size_t>(*text)) return *count;
  log(LogLevel::Warning, "NPUKIT_COPY_THREADS is '{}', which is no whole number: using {}", *text,
      kDefaultThreads);
  return kDefaultThreads;
}

std::unique_ptr<CopyThreads> make_helpers(int numa_node) {
  const CpuSet allowed = allowed_cpus();
  CpuSet cpus;
  std::ranges::set_intersection(allowed, topology::cpus_of_node(numa_node),
                                std::inserter(cpus, cpus.end()));
  if (cpus.empty()) cpus = allowed;
  const std::size_t wanted = wanted_threads();
  const std::size_t threads = std::max<std::size_t>(std::min(wanted, cpus.size()), 1);
  return std::make_unique<CopyThreads>(cpus, threads - 1);
}

}  // namespace

HostCopier::HostCopier() = default;
HostCopier::~HostCopier() = default;

void HostCopier::copy(Direction direction, std::span<const Transfer> plan, int numa_node) {
  std::size_t total = 0;
  for (const Transfer& transfer : plan) total += transfer.size;

  if (total < kMinStreamedBytes) {
    for (const Transfer& transfer : plan) {
      direction == Direction::ToPool ? std::memcpy(transfer.pool, transfer.user, transfer.size)
                                     : std::memcpy(transfer.user, transfer.pool, transfer.size);
    }
  } else if (total < 2 * kBytesPerThread) {
    stream(direction, plan, {0, 0}, total);
    fence_streaming_stores();
  } else {
    const std::vector<CopyTask> tasks = split_into_tasks(plan, total);
    std::atomic<std::size_t> next{0};
    const auto work = [&] {
      for (std::size_t task = 0;
           (task = next.fetch_add(1, std::memory_order_relaxed)) < tasks.size();) {
        stream(direction, plan, tasks[task].start, tasks[task].bytes);
      }
      fence_streaming_stores();
    };
    helpers_for(numa_node).share(std::ref(work), total / kBytesPerThread - 1);
  }
}

CopyThreads& HostCopier::helpers_for(int numa_node) {
  const std::scoped_lock lock(mutex_);
  auto& helpers = helpers_by_node_[numa_node];
  if (!helpers) helpers = make_helpers(numa_node);
  return *helpers;
}

}  // namespace npukit::store
