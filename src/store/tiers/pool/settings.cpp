#include "store/tiers/pool/settings.h"

#include "base/log.h"

#include "store/core/packing.h"
#include "store/tiers/pool/evictor.h"
#include "store/tiers/pool/lending.h"

namespace npukit::store {
namespace {

NamespaceSettings settings_of(const NamespaceRecord& record) {
  return {name_of(record),
          {record.quota_bytes.get(), static_cast<WallTime>(record.quota_version.get())},
          {record.ttl_ns.get(), static_cast<WallTime>(record.ttl_version.get())}};
}

// change(settings) edits the namespace's settings under the writer lock. Returns the number of
// values whose retention a lower quota has ended.
template <typename Change>
Result<std::uint64_t> edit_settings(Pool& pool, const Namespace& space, Change change) {
  std::uint64_t released = 0;
  NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(*pool.attachment, pool.timeout));
  NamespaceRecord& record = *space.record;
  NamespaceSettings settings = settings_of(record);
  change(settings);
  if (settings.quota_bytes.value != record.quota_bytes.get()) {
    const std::uint64_t retained = record.retained_objects.get();
    NPUKIT_TRY(writer.set_quota(record, settings.quota_bytes.value));
    released = retained - record.retained_objects.get();
    Evictor(writer, &record).evict_to_quota();
  }
  if (settings.ttl_ns.value != record.ttl_ns.get()) writer.set_ttl(record, settings.ttl_ns.value);
  record.quota_version.set(settings.quota_bytes.version);
  record.ttl_version.set(settings.ttl_ns.version);
  ++pool.index.namespaces.version;
  return released;
}

void warn_of_released(const Namespace& space, std::uint64_t values) {
  if (values == 0) return;
  log(LogLevel::Warning,
      "{} values of namespace '{}' are no longer retained, since at most half of its quota can be",
      values, name_of(*space.record));
}

bool is_sound(const NamespaceSettings& settings) {
  return check_namespace_name(settings.name) && settings.quota_bytes.value <= kMaxPoolBytes &&
         std::cmp_less_equal(settings.ttl_ns.value, to_ns(kMaxTtl)) &&
         settings.changed_at() < kEndOfTime;
}

}  // namespace

Status change_settings(Pool& pool, const Namespace& space, const NamespaceChange& change) {
  if (change.quota_bytes > kMaxPoolBytes) {
    return fail(ErrorCode::InvalidArgument, "a quota is at most {}", format_size(kMaxPoolBytes));
  }
  if (change.ttl && (change.ttl->count() < 0 || *change.ttl > kMaxTtl)) {
    return fail(ErrorCode::InvalidArgument, "a ttl is from 0 to {} years", kMaxTtl.count());
  }
  // Versions are on the directory's clock, so that hosts' clocks need not agree.
  const WallTime now = pool.clock.tick() - pool.control.clock_offset.load();
  const auto set = [now](Setting& setting, std::uint64_t value) {
    setting = {value, std::max(now, setting.version + 1)};
  };
  return edit_settings(pool, space,
                       [&](NamespaceSettings& settings) {
                         if (change.quota_bytes) set(settings.quota_bytes, *change.quota_bytes);
                         if (change.ttl) set(settings.ttl_ns, to_ns(*change.ttl));
                       })
      .map(std::bind_front(warn_of_released, space));
}

Status merge_settings(Pool& pool, const NamespaceSettings& settings) {
  const NamespaceId id = namespace_id(settings.name);
  if (!is_sound(settings)) return {};
  if (!settings.has_limits() && pool.index.namespaces.find(id) == nullptr) return {};
  NPUKIT_ASSIGN(const OpenNamespace space, pool.open_namespace(id, settings.name));
  if (!settings_of(*space->record).merge(settings)) return {};
  return edit_settings(pool, *space, [&](NamespaceSettings& own) { own.merge(settings); })
      .map(std::bind_front(warn_of_released, *space));
}

Status forget_settings(Pool& pool, const NamespaceSettings& settings) {
  NPUKIT_ASSIGN(const OpenNamespace space, pool.open_namespace(namespace_id(settings.name)));
  return edit_settings(pool, *space, [](NamespaceSettings& own) { own = {}; })
      .map([](std::uint64_t) {});
}

std::vector<NamespaceSettings> list_settings(Pool& pool) {
  std::vector<NamespaceSettings> all;
  for (NamespaceRecord& record : pool.index.namespaces.in_use()) {
    const NamespaceId id = record.id.load();
    if (!pool.namespaces.hold(record, id)) continue;
    if (id == 0 || record.is_named) all.push_back(settings_of(record));
    pool.namespaces.close({id, &record});
  }
  return all;
}

Status record_identity(Pool& pool, IdentityRecord identity) {
  std::size_t bytes = 0;
  for (const std::string& text : identity.texts) bytes += text.size() + 4;
  if (bytes > kMaxIdentityBytes) {
    return fail(ErrorCode::InvalidArgument, "an identity has at most {} bytes, and this one has {}",
                kMaxIdentityBytes, bytes);
  }
  identity.recorded_at = pool.clock.tick();
  const std::string packed = pack(identity);
  return pool.attachment->with_file_locked([&]() -> Status {
    // It takes its own earlier slot, or else the oldest.
    IdentityTable::Slot& slot = *std::ranges::min_element(
        pool.index.identities.slots, {}, [&](const IdentityTable::Slot& other) {
          const auto stored = unpack<IdentityRecord>({other.bytes.data(), other.size.load()});
          return stored.texts == identity.texts ? -1 : stored.recorded_at;
        });
    slot.size = 0;
    slot.size = packed.copy(slot.bytes.data(), slot.bytes.size());
    ++pool.index.namespaces.version;
    return {};
  });
}

Result<std::vector<IdentityRecord>> list_identities(Pool& pool) {
  std::vector<IdentityRecord> all;
  // The first slot is the first to be used.
  if (pool.index.identities.slots.front().size == 0) return all;
  NPUKIT_TRY(pool.attachment->with_file_locked([&]() -> Status {
    for (const IdentityTable::Slot& slot : pool.index.identities.slots) {
      if (slot.size != 0) all.push_back(unpack<IdentityRecord>({slot.bytes.data(), slot.size}));
    }
    return {};
  }));
  return all;
}

}  // namespace npukit::store
