#include "store/tiers/disk/backend/catalog.h"

#include <utility>

namespace npukit::store::disk {
namespace {

// A monitor has this long to see a loss that was repaired at once.
constexpr std::chrono::minutes kLossShownFor{10};

}  // namespace

Catalog::Catalog(DiskOptions options) : options_(std::move(options)), backlog_(options_.bytes) {}

DiskStats Catalog::stats() const {
  const std::scoped_lock lock(mutex_);
  DiskStats stats = stats_;
  stats.objects = entries_.size();
  stats.capacity_bytes = options_.bytes;
  stats.queued = backlog_.size() + staged_count_;
  const bool lost_lately = last_loss_ && Clock::now() < *last_loss_ + kLossShownFor;
  stats.state = folder_is_missing_ ? DiskState::Missing
                : write_error_     ? DiskState::Failing
                : lost_lately      ? DiskState::Recovered
                                   : DiskState::Ok;
  return stats;
}

std::map<NamespaceId, DiskUsage> Catalog::usage() const {
  const std::scoped_lock lock(mutex_);
  return usage_;
}

std::uint64_t Catalog::capacity_for(NamespaceId space) const {
  const std::scoped_lock lock(mutex_);
  const auto limits = limits_.find(space);
  const std::uint64_t share = limits != limits_.end() ? limits->second.bytes : 0;
  return share == 0 ? options_.bytes : std::min(share, options_.bytes);
}

std::optional<CatalogEntry> Catalog::find(const Digest& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.unverified || is_dead(found->second)) {
    return std::nullopt;
  }
  return found->second;
}

bool Catalog::knows(const Digest& key) const {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  return found != entries_.end() && !is_dead(found->second);
}

bool Catalog::confirm_read(const Digest& key, const CatalogEntry& entry, bool is_use) {
  const std::scoped_lock lock(mutex_);
  CatalogEntry* current = with_bytes(key, entry.size, entry.checksum);
  if (current == nullptr || current->unverified) return false;
  current->read |= is_use;
  ++stats_.reads;
  stats_.read_bytes += entry.size;
  return true;
}

void Catalog::note_restored(const Digest& key, const CatalogEntry& entry,
                            std::optional<std::uint64_t> serial) {
  const std::scoped_lock lock(mutex_);
  CatalogEntry* current = with_bytes(key, entry.size, entry.checksum);
  if (current == nullptr) return;
  current->restored = !serial;
  if (serial) current->serial = *serial;
}

void Catalog::note_damaged(const Digest& key, const CatalogEntry& entry) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.place != entry.place) return;
  ++stats_.damaged;
  last_loss_ = Clock::now();
  drop(found);
}

void Catalog::loaded(const Digest& key, const Record& record, RecordId place) {
  const std::scoped_lock lock(mutex_);
  // A time from the future, after the clock was set back, would outlast every removal.
  const WallTime put_at =
      record.put_at <= options_.now() ? std::max<WallTime>(record.put_at, 1) : 1;
  set(key, {.space = FullKey::parse(record.key).space,
            .put_at = put_at,
            .size = record.size,
            .checksum = record.checksum,
            .place = place,
            .offset = record.offset});
}

void Catalog::removals_done(std::uint64_t removals, Status status) {
  const std::scoped_lock lock(mutex_);
  removals_done_ = removals;
  removal_status_ = std::move(status);
  progress_.notify_all();
}

void Catalog::retire(const Digest& key, RecordId place, StagedPtr copy,
                     std::optional<PendingWrite> rewrite) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end() || found->second.place != place) return;
  if (!copy) {
    drop(found);
    // At the end, a second round would only push out the newer values that are being saved.
    if (rewrite && !closing_ && !backlog_.has(key))
      enqueue(std::move(*rewrite), Backlog::Queue::Aging);
    return;
  }
  queue_erasure(found->second);
  found->second.place = {};
  found->second.read = false;
  found->second.staged = copy;
  staging_used_ += space_for_staging(copy->size);
  ++staged_count_;
  staged_.push_front(std::move(copy));  // No file has it meanwhile.
}

Status Catalog::inspect(std::span<const std::uint64_t> segments) {
  std::unique_lock lock(mutex_);
  to_inspect_.insert(to_inspect_.end(), segments.begin(), segments.end());
  writer_.notify_one();
  progress_.wait(lock, [&, ours = ++inspections_] { return inspections_done_ >= ours; });
  return inspection_status_;
}

void Catalog::inspections_done(std::uint64_t inspections, Status status) {
  const std::scoped_lock lock(mutex_);
  inspections_done_ = inspections;
  inspection_status_ = std::move(status);
  progress_.notify_all();
}

std::uint64_t Catalog::lose(const std::function<bool(const CatalogEntry&)>& is_lost) {
  const std::scoped_lock lock(mutex_);
  const std::size_t before = entries_.size();
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    const bool lost = entry->second.place.segment != 0 && is_lost(entry->second);
    entry = lost ? drop(entry) : std::next(entry);
  }
  ++stats_.losses;
  last_loss_ = Clock::now();
  stats_.damaged += before - entries_.size();
  return before - entries_.size();
}

void Catalog::set_folder_missing(bool is_missing) {
  const std::scoped_lock lock(mutex_);
  folder_is_missing_ = is_missing;
  if (is_missing) return;
  write_error_.reset();
  stagers_.notify_all();
}

std::vector<std::string> Catalog::keys_in_memory() const {
  return options_.keys_in_memory ? options_.keys_in_memory() : std::vector<std::string>();
}

void Catalog::set_used_bytes(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  stats_.used_bytes = bytes;
}

CatalogEntry* Catalog::with_bytes(const Digest& key, std::uint64_t size, std::uint64_t checksum) {
  const auto found = entries_.find(key);
  const bool has_them = found != entries_.end() && found->second.has_bytes(size, checksum);
  return has_them && !is_dead(found->second) ? &found->second : nullptr;
}

// A staged value counts too: the writer may be giving it a record right now.
void Catalog::queue_erasure(const CatalogEntry& entry) {
  if (entry.place.segment != 0) dead_.push_back(entry.place);
  ++removals_;
  writer_.notify_one();
}

void Catalog::set(const Digest& key, CatalogEntry entry) {
  const auto [place, added] = entries_.try_emplace(key);
  if (!added) {
    queue_erasure(place->second);
    count(place->second, false);
  }
  count(entry, true);
  sweep_at_ = std::min(sweep_at_, expiry_of(entry.space, entry.put_at));
  if (is_over_late_share(entry.space)) sweep_at_ = 0;
  place->second = std::move(entry);
  announce(key, &place->second);
}

Catalog::Entries::iterator Catalog::drop(Entries::iterator entry) {
  queue_erasure(entry->second);
  return forget(entry);
}

Catalog::Entries::iterator Catalog::forget(Entries::iterator entry) {
  count(entry->second, false);
  announce(entry->first, nullptr);
  return entries_.erase(entry);
}

void Catalog::count(const CatalogEntry& entry, bool is_added) {
  DiskUsage& usage = usage_[entry.space];
  usage = is_added ? DiskUsage{usage.objects + 1, usage.bytes + entry.size}
                   : DiskUsage{usage.objects - 1, usage.bytes - entry.size};
  if (usage.objects == 0) usage_.erase(entry.space);
}

void Catalog::announce(const Digest& key, const CatalogEntry* entry) const {
  if (!options_.changed) return;
  options_.changed(key, entry != nullptr ? std::optional(entry->info()) : std::nullopt);
}

}  // namespace npukit::store::disk
