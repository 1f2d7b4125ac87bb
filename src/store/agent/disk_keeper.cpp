#include "store/agent/disk_keeper.h"

#include "base/log.h"
#include "base/random.h"
#include "store/agent/cluster_state.h"
#include "store/core/packing.h"
#include "store/tiers/disk/tombstones.h"
#include "store/tiers/pool/removing.h"
#include "store/tiers/pool/settings.h"

namespace npukit::store {

Status DiskKeeper::attach(std::uint64_t cluster) {
  const std::scoped_lock lock(mutex_);
  notes_ = unpack<Notes>(disk_.notes());
  if (notes_.disk_id == 0) notes_.disk_id = random_id();
  if (records_.disk_id != 0 && records_.disk_id != notes_.disk_id) {
    // The pool's removals went to another folder.
    const Removal older = Removal::of_everything(records_.last_removal_at);
    NPUKIT_TRY(disk_.forget({&older, 1}));
  }
  NPUKIT_TRY(choose_state(cluster));
  const auto usage = disk_.usage();
  for (const NamespaceSettings& settings : notes_.namespaces) {
    const NamespaceId id = namespace_id(settings.name);
    NPUKIT_TRY(forget_expired(settings));
    if (usage.contains(id)) std::ignore = pool_.open_namespace(id, settings.name);
    if (const Status merged = merge_settings(pool_, settings); !merged) {
      log(LogLevel::Warning, "the settings of namespace '{}' are lost: {}", settings.name,
          merged.error().message);
    }
  }
  report_usage();
  records_.mount_namespace = mount_namespace();
  NPUKIT_TRY(apply_tombstones(true));
  apply_settings();
  records_.disk_id = notes_.disk_id;
  return {};
}

// What had expired on the disk stays so, if the pool has been given a longer lifetime since.
Status DiskKeeper::forget_expired(const NamespaceSettings& settings) {
  const NamespaceId id = namespace_id(settings.name);
  const NamespaceRecord* const record = pool_.index.namespaces.find(id);
  if (record == nullptr || settings.ttl_ns.value == 0) return {};
  const auto changed_at = static_cast<WallTime>(record->ttl_version.get());
  if (changed_at <= settings.ttl_ns.version) return {};
  const WallTime until = std::min(changed_at + pool_.control.clock_offset, pool_.clock.now());
  const Removal expired =
      Removal::of_namespace(id, until - static_cast<WallTime>(settings.ttl_ns.value));
  return disk_.forget({&expired, 1});
}

// Removals can be applied twice, so the state that is further behind holds for both.
Status DiskKeeper::choose_state(std::uint64_t cluster) {
  const ClusterState own = read_cluster_state(pool_);
  const ClusterState& disks = notes_.state;
  if (disks.cluster == 0 || cluster == 0) return {};
  const Removal all = Removal::of_everything(pool_.clock.tick());
  const bool differ =
      own.cluster != 0 && own.cluster != disks.cluster && own.host_id != disks.host_id;
  if (differ && disks.cluster != cluster) {
    log(LogLevel::Warning, "the disk folder {} is from another cluster, and drops its values",
        folder_);
    notes_ = {notes_.disk_id, own};
    return disk_.forget({&all, 1});
  }
  if (differ) {
    log(LogLevel::Warning, "pool '{}' is from another cluster, and drops its values",
        pool_.attachment->name());
    NPUKIT_TRY(apply_removals(pool_, {&all, 1}, RemovalScope::ThisHost).front());
    NPUKIT_TRY(drop_settings(pool_));
  }
  const bool is_behind =
      disks.applied.nonce != own.applied.nonce && disks.synced_at < own.synced_at;
  if (own.cluster == 0 || differ || is_behind) write_cluster_state(pool_, disks);
  return {};
}

Status DiskKeeper::catch_up() {
  if (!records_.has_due_removals() && settings_version_ == pool_.index.namespaces.version &&
      records_.tombstones.end() == records_.tombstones_applied &&
      capacity_ == pool_.index.capacity()) {
    return {};
  }
  const std::scoped_lock lock(mutex_);
  // A longer lifetime comes with a tombstone for what had expired, which must be applied first.
  const std::uint64_t version = pool_.index.namespaces.version;
  NPUKIT_TRY(apply_tombstones(records_.has_due_removals()));
  if (version != settings_version_ || capacity_ != pool_.index.capacity()) apply_settings();
  return {};
}

Status DiskKeeper::apply_tombstones(bool reads_folder) {
  const std::uint64_t noted = records_.removals_noted;
  const std::uint64_t end = records_.tombstones.end();
  std::vector<Removal> removals;
  if (!records_.tombstones.read(records_.tombstones_applied, end, [&](const auto& words) {
        removals.push_back(std::bit_cast<Removal>(words));
      })) {
    log(LogLevel::Warning,
        "too many keys changed while no agent served the disk, so it drops its older values");
    removals = {Removal::of_everything(records_.last_removal_at)};
  }
  if (!removals.empty()) NPUKIT_TRY(disk_.forget(removals));
  records_.tombstones_applied = end;
  if (!reads_folder) return {};
  NPUKIT_TRY(consume_tombstones(folder_, std::bind_front(&DiskBackend::forget, &disk_)));
  records_.removals_applied = noted;
  return {};
}

void DiskKeeper::apply_settings() {
  const std::uint64_t version = pool_.index.namespaces.version;
  const std::uint64_t memory = capacity_ = pool_.index.capacity();
  const auto disk_bytes = static_cast<double>(disk_.stats().capacity_bytes);
  notes_.namespaces = list_settings(pool_);
  std::map<NamespaceId, DiskLimits> limits;
  for (const auto& [name, quota, ttl] : notes_.namespaces) {
    DiskLimits own{.ttl_ns = static_cast<WallTime>(ttl.value)};
    if (quota.value != 0 && quota.value < memory) {
      const double share = static_cast<double>(quota.value) / static_cast<double>(memory);
      own.bytes = std::max<std::uint64_t>(static_cast<std::uint64_t>(share * disk_bytes), 1);
    }
    if (own != DiskLimits{}) limits[namespace_id(name)] = own;
  }
  disk_.set_limits(std::move(limits));
  settings_version_ = version;
  if (const Status written = write_notes(); !written) {
    log(LogLevel::Warning, "a reboot would lose the namespaces' settings: {}",
        written.error().message);
  }
}

Status DiskKeeper::save(const ClusterState& state) {
  const std::scoped_lock lock(mutex_);
  notes_.state = state;
  return write_notes();
}

Status DiskKeeper::write_notes() {
  std::string bytes = pack(notes_);
  return bytes == disk_.notes() ? Status{} : disk_.set_notes(std::move(bytes));
}

void DiskKeeper::report_usage() {
  const std::map<NamespaceId, DiskUsage> usage = disk_.usage();
  for (NamespaceRecord& record : pool_.index.namespaces.in_use()) {
    const auto found = usage.find(record.id);
    const DiskUsage own = found != usage.end() ? found->second : DiskUsage{};
    record.disk_objects.store(own.objects, kRelaxed);
    record.disk_bytes.store(own.bytes, kRelaxed);
  }
}

}  // namespace npukit::store
