#include "store/tiers/pool/namespaces.h"

#include "store/tiers/pool/index_writer.h"

namespace npukit::store {
namespace {

void reset(NamespaceTable& table, NamespaceRecord& record) {
  for (NamespaceRecord::LookUps& shard : record.look_ups) {
    table.past_look_ups.hits += shard.hits.exchange(0);
    table.past_look_ups.misses += shard.misses.exchange(0);
  }
  for (Gauge* const gauge : {&record.quota_version, &record.ttl_version, &record.evictions}) {
    gauge->set(0);
  }
  for (NamespaceRecord::Misses& misses : record.recent_misses) misses.period = 0;
  record.check_below = record.asked_tokens = record.served_tokens = 0;
  record.cleared_at = record.cluster_cleared_at = record.emptied_at = record.latest_put = 0;
  record.is_named = false;
}

}  // namespace

std::string name_of(const NamespaceRecord& record) {
  const NamespaceId id = record.id.load();
  if (id == 0) return std::string(kDefaultNamespace);
  return record.is_named ? std::string(record.name()) : fmt::format("#{:016x}", id);
}

OpenNamespaces::OpenNamespaces(Attachment& attachment, std::chrono::milliseconds timeout)
    : attachment_(attachment),
      table_(attachment.index().namespaces),
      timeout_(timeout),
      word_(attachment.client() % kMaxClients / 64),
      bit_(std::uint64_t{1} << attachment.client() % 64) {
  // The last client in this slot may have been killed.
  for (NamespaceRecord& record : table_.in_use()) record.holders[word_] &= ~bit_;
}

// The bit is set before the id is checked, and recycle() changes the id before it checks the bits.
bool OpenNamespaces::hold(NamespaceRecord& record, NamespaceId id) {
  {
    const std::scoped_lock lock(mutex_);
    if (uses_[&record]++ == 0) record.holders[word_] |= bit_;
  }
  if (record.id.load() == id && id != NamespaceTable::kNoId) return true;
  close({id, &record});
  return false;
}

void OpenNamespaces::close(const Namespace& space) {
  const std::scoped_lock lock(mutex_);
  if (--uses_[space.record] == 0) space.record->holders[word_] &= ~bit_;
}

Result<Namespace> OpenNamespaces::open(NamespaceId id, std::string_view name) {
  NamespaceRecord* const record = table_.find(id);
  if (record != nullptr && hold(*record, id)) {
    if (id == 0 || name.empty() || (record->is_named && record->name() == name)) {
      return Namespace{id, record};
    }
    close({id, record});
  }
  return attachment_.with_file_locked([&] { return open_locked(id, name); });
}

Result<Namespace> OpenNamespaces::open_locked(NamespaceId id, std::string_view name) {
  NamespaceRecord* record = table_.find(id);
  if (id == NamespaceTable::kNoId ||
      (record != nullptr && record->is_named && !name.empty() && record->name() != name)) {
    return fail(ErrorCode::InvalidArgument,
                "'{}' has the same hash as another namespace: choose another name", name);
  }
  if (record == nullptr && table_.in_use().size() < kMaxNamespaces) {
    record = &table_.records[table_.in_use().size()];
    record->id = id;
    ++table_.added;
  } else if (record == nullptr) {
    NPUKIT_ASSIGN(record, recycle());
    record->id = id;
  }
  if (!record->is_named && !name.empty()) {
    record->name_length = name.copy(record->name_bytes.data(), record->name_bytes.size());
    record->is_named = true;
    ++table_.version;
  }
  hold(*record, id);
  return Namespace{id, record};
}

bool OpenNamespaces::is_needed(const NamespaceRecord& record) const {
  if (&record == table_.records.data() || record.objects.get() != 0 || record.disk_objects != 0 ||
      record.quota_bytes.get() != 0 || record.ttl_ns.get() != 0 ||
      (record.holders[word_] & bit_) != 0) {
    return true;
  }
  for (std::uint32_t word = 0; word < record.holders.size(); ++word) {
    for (std::uint64_t bits = record.holders[word]; bits != 0; bits &= bits - 1) {
      if (attachment_.file().slot_is_taken(64 * word + std::countr_zero(bits))) return true;
    }
  }
  return false;
}

Result<NamespaceRecord*> OpenNamespaces::recycle() {
  NPUKIT_ASSIGN(IndexWriter writer, IndexWriter::lock(attachment_, timeout_));
  for (bool has_reclaimed = true; has_reclaimed;) {
    for (NamespaceRecord& record : table_.in_use()) {
      if (record.entries.get() != 0 || is_needed(record)) continue;
      const NamespaceId id = record.id.exchange(NamespaceTable::kNoId);
      if (is_needed(record)) {
        record.id = id;
        continue;
      }
      reset(table_, record);
      return &record;
    }
    has_reclaimed = writer.reclaim(0, 65536) != 0;
    writer.sweep();
  }
  return fail(ErrorCode::NoSpace,
              "pool '{}' has {} namespaces, which is the most it can have: clear one that is not "
              "in use, and remove its quota and ttl",
              attachment_.name(), kMaxNamespaces);
}

}  // namespace npukit::store
