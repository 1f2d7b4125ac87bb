#include <unistd.h>

#include <map>
#include <set>

#include "base/environment.h"
#include "base/errors.h"
#include "npukit/pool.h"
#include "store/tiers/pool/pool.h"

namespace npukit {
namespace {

using store::PoolFile;
using store::PoolRecord;
using store::SegmentInfo;

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
         c == '_' || c == '-';
}

// Another container may have a pool of the same name, in a /dev/shm that we cannot see.
bool is_from_our_directory(const SegmentInfo& segment) {
  return segment.label->directory_device == PoolFile::directory_device();
}

// Removes the segments that carry this name but that no pool file of ours accounts for.
Status remove_orphans(const std::string& name, bool force) {
  std::vector<SegmentInfo> orphans = store::list_segments();
  // This is read after the segments, since a pool's file is older than they are.
  const auto record = PoolFile::open(name).and_then(&PoolFile::read);
  std::erase_if(orphans, [&](const SegmentInfo& segment) {
    return !segment.label || segment.label->pool_name() != name ||
           (record && segment.belongs_to(record->pool_id));
  });
  if (orphans.empty()) return fail(ErrorCode::NotFound, "there is no pool named '{}'", name);
  for (const SegmentInfo& orphan : orphans) {
    if (force || (is_from_our_directory(orphan) && orphan.is_unused())) continue;
    return fail(ErrorCode::Busy,
                "pool '{}' has no file here, but its memory is in use or belongs to another "
                "container's /dev/shm. Use --force to free it all the same",
                name);
  }
  for (const SegmentInfo& orphan : orphans) store::remove_segment(orphan.id);
  return {};
}

// Removes a pool whose record cannot be read.
void remove_by_name(const PoolFile& file) {
  for (const SegmentInfo& segment : store::list_segments()) {
    if (segment.label && segment.label->pool_name() == file.name() &&
        is_from_our_directory(segment)) {
      store::remove_segment(segment.id);
    }
  }
  file.unlink();
}

Status fill_listing(PoolListing& pool, std::set<std::uint64_t>& pool_ids) {
  NPUKIT_ASSIGN(const PoolFile file, PoolFile::open(pool.name));
  pool.clients = file.other_clients();
  NPUKIT_ASSIGN(const PoolRecord record, file.read());
  pool_ids.insert(record.pool_id);
  pool.kept = record.kept != 0;
  if (record.phase == store::PoolPhase::Ready) {
    NPUKIT_ASSIGN(const store::Segment index, store::attach_index(file, record));
    pool.capacity_bytes = store::Index(index.memory().data()).capacity();
  }
  pool.state = pool.clients != 0            ? PoolState::Active
               : store::is_stale(record, 0) ? PoolState::Stale
                                            : PoolState::Idle;
  return {};
}

}  // namespace

const char* to_string(PoolState state) {
  constexpr std::array kNames = {"active", "idle", "stale", "orphaned", "unusable"};
  return kNames.at(static_cast<std::size_t>(state));
}

Result<std::string> resolve_pool_name(std::string_view name) {
  if (name.empty()) {
    const auto chosen = environment("NPUKIT_POOL");
    if (!chosen) return fmt::format("user-{}", geteuid());
    return read_from_variable("NPUKIT_POOL", resolve_pool_name(*chosen));
  }
  if (name.size() > store::kMaxPoolNameBytes || name.find("..") != std::string::npos ||
      !std::ranges::all_of(name, is_name_character)) {
    return fail(ErrorCode::InvalidArgument,
                "'{}' cannot name a pool: use at most {} letters, digits, '.', '_' or '-', with no "
                "'/' and no '..'",
                name, store::kMaxPoolNameBytes);
  }
  return std::string(name);
}

Result<std::string> resolve_pool_name_for_removal(std::optional<std::string_view> name) {
  if (name && name->empty()) {
    return fail(ErrorCode::InvalidArgument,
                "the pool's name is empty: give a name, or leave it out for the default pool");
  }
  const char* const variable = std::getenv("NPUKIT_POOL");
  if (!name && variable != nullptr && *variable == '\0') {
    return fail(ErrorCode::InvalidArgument,
                "NPUKIT_POOL is empty: set it to a name, or unset it for the default pool");
  }
  return resolve_pool_name(name.value_or(""));
}

Status create_pool(std::string_view name, std::uint64_t size, std::uint64_t max_objects) {
  const StoreOptions options{
      .pool = std::string(name), .size = size, .keep = true, .max_objects = max_objects};
  NPUKIT_TRY(store::Pool::open(options, store::AttachOptions::Mode::Create));
  return {};
}

Status destroy_pool(std::string_view name, bool force) {
  NPUKIT_ASSIGN(const std::string resolved, resolve_pool_name_for_removal(name));
  const auto file = PoolFile::open_locked(resolved, store::kLifeCycleTimeout);
  if (!file) {
    if (file.error().code == ErrorCode::NotFound) return remove_orphans(resolved, force);
    return Failure(file.error());
  }
  const auto record = file->read();
  if (!force) {
    NPUKIT_TRY(record);
    const std::uint32_t clients = file->other_clients();
    if (clients != 0) {
      return fail(ErrorCode::Busy, "pool '{}' has {} attached: stop {}, or use --force", resolved,
                  clients == 1 ? "1 client" : fmt::format("{} clients", clients),
                  clients == 1 ? "it" : "them");
    }
    // From another IPC namespace we could remove the file, but not free the memory.
    if (!store::is_stale(*record, clients)) NPUKIT_TRY(store::attach_index(*file, *record));
  }
  record ? store::remove_pool(*file, *record) : remove_by_name(*file);
  return {};
}

Result<std::vector<PoolListing>> list_pools() {
  const std::vector<SegmentInfo> segments = store::list_segments();
  std::vector<PoolListing> pools;
  std::set<std::uint64_t> pool_ids;
  std::set<std::string> unusable;
  for (std::string& name : PoolFile::names()) {
    PoolListing pool{.name = std::move(name)};
    if (const Status filled = fill_listing(pool, pool_ids); !filled) {
      if (filled.error().code == ErrorCode::NotFound) continue;
      pool.problem = filled.error().message;
      unusable.insert(pool.name);
    }
    pools.push_back(std::move(pool));
  }

  std::map<std::string, PoolListing> orphans;
  for (const SegmentInfo& segment : segments) {
    if (!segment.label || pool_ids.contains(segment.label->pool_id)) continue;
    const std::string name = segment.label->pool_name();
    if (unusable.contains(name)) continue;
    PoolListing& orphan =
        orphans.try_emplace(name, PoolListing{name, PoolState::Orphaned}).first->second;
    if (segment.label->arena == store::SegmentLabel::kIndex) {
      orphan.clients += segment.attachments;
    } else {
      orphan.capacity_bytes += segment.bytes;
    }
  }
  for (auto& [name, orphan] : orphans) pools.push_back(std::move(orphan));
  std::ranges::stable_sort(pools, {}, &PoolListing::name);
  return pools;
}

}  // namespace npukit
