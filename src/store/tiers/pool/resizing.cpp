#include "store/tiers/pool/resizing.h"

#include <thread>

#include "base/interruption.h"
#include "base/log.h"
#include "store/core/clock.h"
#include "store/core/pages.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/lending.h"
#include "store/tiers/pool/shrinking.h"
#include "topology/memory.h"
#include "topology/numa.h"

namespace npukit::store {
namespace {

// This divides the size of every huge page.
constexpr std::uint64_t kSmallestHugePage = 2 * kMiB;
constexpr std::chrono::milliseconds kResizerPollInterval{5};

template <typename Sizes>
std::uint64_t sum_of(const Sizes& sizes) {
  std::uint64_t sum = 0;
  for (const auto& [key, size] : sizes) sum += size;
  return sum;
}

// A pool has one resizer at a time. Each begins by clearing up after the last, who may have died.
class Resizer {
 public:
  explicit Resizer(Pool& pool)
      : pool_(pool), attachment_(*pool.attachment), header_(pool.index.header) {}
  Resizer(const Resizer&) = delete;
  Resizer& operator=(const Resizer&) = delete;
  ~Resizer() {
    if (has_turn_) header_.resize.resizer.store(0);
  }

  Status begin(std::chrono::milliseconds timeout) {
    NPUKIT_TRY(take_turn(timeout));
    const Status settled = attachment_.with_file_locked([&]() -> Status {
      settle_unfinished_arenas(attachment_);
      return {};
    });
    if (attachment_.is_hidden() || is_miss(settled)) {
      return fail(ErrorCode::Unsupported,
                  "pool '{}' cannot be resized: it is private, or its file has been removed",
                  attachment_.name());
    }
    NPUKIT_TRY(settled);
    // An index of format 1 learns where its arenas end from a repair.
    for (const auto& [arena, size] : sizes()) {
      NPUKIT_ASSIGN(const IndexWriter writer, lock());
      if (size != 0 && header_.resize.tails[arena].last_extent == 0) header_.needs_recovery = 1;
    }
    NPUKIT_ASSIGN(IndexWriter writer, lock());
    for (Move& move : header_.resize.moves) move.copying = 0;
    writer.sweep();
    sizes_ = sizes();
    return {};
  }

  Status resize(std::uint64_t size) {
    NPUKIT_TRY(pool_.arenas.current());
    const std::uint64_t old_size = sum_of(sizes_);
    const Status resized = size < old_size ? shrink(size) : grow(size);
    const Status released = release_unused_pages();
    const std::uint64_t capacity = pool_.index.capacity();
    if (resized || capacity != old_size) header_.resize.sizing = Sizing::Resized;
    if (Gauge& limit = header_.resize.key_limit; limit.get() != 0) {
      limit.set(std::min(keys_for(capacity), header_.max_objects));
    }
    if (capacity > old_size && header_.max_objects < keys_for(capacity)) {
      log(LogLevel::Warning,
          "pool '{}' still holds at most {} keys, so values under {} will not fill it. Only a new "
          "pool can have a higher max_objects",
          attachment_.name(), header_.max_objects, format_size(capacity / header_.max_objects));
    }
    return resized ? released : resized;
  }

 private:
  Result<IndexWriter> lock() { return IndexWriter::lock(attachment_, pool_.timeout); }

  Status take_turn(std::chrono::milliseconds timeout) {
    for (const Deadline deadline = Clock::now() + timeout;;) {
      ClientId other = header_.resize.resizer.load();
      has_turn_ = !attachment_.is_alive(other) &&
                  header_.resize.resizer.compare_exchange_strong(other, attachment_.client());
      if (has_turn_) return {};
      if (Clock::now() >= deadline) {
        return fail(ErrorCode::Busy, "another client has been resizing pool '{}' for over {} ms",
                    attachment_.name(), timeout.count());
      }
      NPUKIT_TRY(InterruptScope::check());
      std::this_thread::sleep_for(kResizerPollInterval);
    }
  }

  [[nodiscard]] ArenaSizes sizes() const {
    ArenaSizes found;
    for (std::uint32_t arena = 0; arena < kMaxArenas; ++arena) {
      const ArenaRecord& record = header_.arenas[arena];
      if (record.state.load() == ArenaState::Ready) found[arena] = record.size;
    }
    return found;
  }

  [[nodiscard]] int node_of(std::uint32_t arena) const { return header_.arenas[arena].numa_node; }

  [[nodiscard]] NodeSizes node_sizes() const {
    NodeSizes nodes;
    for (const auto& [arena, size] : sizes_) nodes[node_of(arena)] += size;
    return nodes;
  }

  Status shrink(std::uint64_t total) {
    NodeSizes left = level(node_sizes(), total);
    ArenaSizes wanted = sizes_;
    for (auto& [arena, size] : wanted) {
      size = std::min(size, left[node_of(arena)]);
      left[node_of(arena)] -= size;
    }
    const Status vacated = vacate(pool_, wanted);
    NPUKIT_TRY(cut_arenas());
    // What cannot be given back goes into use again.
    NPUKIT_TRY(set_fences(pool_, sizes()));
    if (vacated) return {};
    return fail(vacated.error().code, "pool '{}' has {}, and could not shrink to {}: {}",
                attachment_.name(), format_size(pool_.index.capacity()), format_size(total),
                vacated.error().message);
  }

  Status cut_arenas() {
    std::uint64_t registered = 0;
    for (const auto& [arena, size] : sizes_) {
      NPUKIT_ASSIGN(const IndexWriter writer, lock());
      pool_.index.extents.cut(arena);
      if (header_.resize.tails[arena].registered != 0)
        registered += size - header_.arenas[arena].size;
    }
    if (registered != 0) {
      log(LogLevel::Warning,
          "device runtimes have registered {} that pool '{}' gives up. The host gets it back when "
          "each such client has made its next device copy, or has left",
          format_size(registered), attachment_.name());
    }
    return {};
  }

  Status release_unused_pages() {
    crash_point("resize: about to release");
    for (const auto& [arena, old_size] : sizes_) {
      const std::uint64_t used = round_up(header_.arenas[arena].size.load(), page_size());
      NPUKIT_TRY(release_pages(pool_.arenas.address_range(arena).subspan(used)));
    }
    return {};
  }

  Status grow(std::uint64_t total) {
    NPUKIT_TRY(set_fences(pool_, sizes_));
    // Pages that a killed resizer left would count as taken.
    NPUKIT_TRY(release_unused_pages());
    const std::uint64_t added = total - sum_of(sizes_);
    if (added == 0) return {};
    if (topology::reserved_huge_page_size() == 0) {
      if (const Status fits = topology::require_memory(added); !fits) {
        return cannot_provide(attachment_, added, fits.error());
      }
    }
    NodeSizes nodes = node_sizes();
    if (const auto all = topology::memory_nodes(); total >= all.size() * kMinSpreadBytes) {
      for (const int node : all) nodes.try_emplace(node);
    }
    if (nodes.empty()) nodes.try_emplace(pool_.numa_node.load());
    for (const auto& [node, size] : level(nodes, total)) {
      NPUKIT_TRY(grow_node(node, size - nodes[node]));
    }
    // A new arena is in use once a writer has accepted it.
    NPUKIT_TRY(lock());
    NPUKIT_TRY(pool_.arenas.current());
    return {};
  }

  Status grow_node(int node, std::uint64_t bytes) {
    std::uint64_t all_ranges = 0;
    for (const auto& [arena, size] : sizes_) {
      if (node_of(arena) != node) continue;
      const std::span<std::byte> range = pool_.arenas.address_range(arena);
      all_ranges += range.size();
      const std::uint64_t part = std::min(bytes, range.size() - size);
      if (part == 0) continue;
      if (const Status committed = commit(arena, range.first(round_up(size + part, page_size())));
          !committed) {
        // If reserved pages have run out, a new arena can have ordinary ones.
        if (header_.arenas[arena].reserved_huge_pages != 0) continue;
        return cannot_provide(attachment_, part, committed.error());
      }
      crash_point("resize: committed");
      NPUKIT_ASSIGN(const IndexWriter writer, lock());
      pool_.index.extents.extend(arena, size + part);
      bytes -= part;
    }
    // Each new arena at least doubles the node's address range, so that any number of steps needs
    // only few.
    return bytes == 0
               ? Status{}
               : add_growing_arena(attachment_, bytes, std::min(all_ranges, kMaxPoolBytes), node);
  }

  // Backs the part of `memory` that the arena does not have yet.
  Status commit(std::uint32_t arena, std::span<std::byte> memory) {
    const std::uint64_t size = sizes_.at(arena);
    if (header_.arenas[arena].reserved_huge_pages == 0) {
      // This changes no byte, and so may begin with the huge page that holds the arena's end.
      return commit_pages(memory.subspan(size / huge_page_size() * huge_page_size()));
    }
    const std::uint64_t start = std::min(round_up(size, kSmallestHugePage), memory.size());
    return commit_reserved_pages(memory.subspan(start), kSmallestHugePage);
  }

  Pool& pool_;
  Attachment& attachment_;
  IndexHeader& header_;
  bool has_turn_ = false;
  ArenaSizes sizes_;  // They are as they were when this resizer began.
};

Status check_new_size(std::uint64_t size) {
  if (size != 0 && size <= kMaxPoolBytes) return {};
  return fail(ErrorCode::InvalidArgument, "a pool's size must be above 0 and at most {}, not {}",
              format_size(kMaxPoolBytes), format_size(size));
}

}  // namespace

Status resize_pool(Pool& pool, std::uint64_t size) {
  NPUKIT_TRY(check_new_size(size));
  Resizer resizer(pool);
  NPUKIT_TRY(resizer.begin(pool.timeout));
  return resizer.resize(space_for(size));
}

Status grow_pool(Pool& pool, std::uint64_t size) {
  NPUKIT_TRY(check_new_size(size));
  Resizer resizer(pool);
  NPUKIT_TRY(resizer.begin(kLifeCycleTimeout));
  return pool.index.capacity() > space_for(size) ? Status{} : resizer.resize(space_for(size));
}

void while_no_arena_grows(Attachment& attachment, const std::function<void()>& action) {
  if (const auto writer = IndexWriter::lock(attachment, std::chrono::seconds(1))) action();
}

std::uint64_t keys_for(std::uint64_t capacity) {
  return std::clamp<std::uint64_t>(space_for(capacity) / kPoolGranuleBytes, 1, kDefaultMaxObjects);
}

NodeSizes level(NodeSizes nodes, std::uint64_t total) {
  const bool grows = total > sum_of(nodes);
  // The nodes that may have to stay as they are go first.
  std::vector<std::uint64_t*> order;
  for (auto& [node, size] : nodes) order.push_back(&size);
  std::ranges::stable_sort(order, [&](auto* a, auto* b) { return grows ? *a > *b : *a < *b; });
  for (std::size_t i = 0; i < order.size(); ++i) {
    const std::uint64_t granules = total / kPoolGranuleBytes;
    const std::uint64_t sharers = order.size() - i;
    const std::uint64_t share =
        (granules + (grows ? 0 : sharers - 1)) / sharers * kPoolGranuleBytes;
    *order[i] = grows ? std::max(*order[i], share) : std::min(*order[i], share);
    total -= *order[i];
  }
  return nodes;
}

}  // namespace npukit::store
