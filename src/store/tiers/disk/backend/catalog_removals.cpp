// These parts of the catalog deal with removals, clears and expiry.
#include <thread>

#include "store/tiers/disk/backend/catalog.h"

namespace npukit::store::disk {
namespace {

constexpr std::size_t kBucketsPerStep = 4096;
// A value that was being copied when it was cleared has long been staged by then.
constexpr WallTime kClearKeptNs = to_ns(std::chrono::minutes{10});

}  // namespace

bool Catalog::remove(const Removal& removal) {
  const std::scoped_lock lock(mutex_);
  backlog_.cancel(removal.target, removal.time);
  const auto found = entries_.find(removal.target);
  if (found == entries_.end() || found->second.put_at > removal.time) return false;
  const bool was_alive = !is_dead(found->second);
  drop(found);
  return was_alive;
}

Status Catalog::wait_for_removals() {
  std::unique_lock lock(mutex_);
  if (!removal_status_) {  // The writer must try again.
    ++removals_;
    writer_.notify_one();
  }
  progress_.wait(lock, [&, ours = removals_] { return removals_done_ >= ours; });
  return removal_status_;
}

void Catalog::clear(const Removal& removal) {
  const std::scoped_lock lock(mutex_);
  WallTime& cleared_at =
      removal.of == Removal::Of::Everything ? all_cleared_at_ : cleared_at_[removal.target.low];
  cleared_at = std::max(cleared_at, removal.time);
  sweep_at_ = 0;
}

std::vector<Removal> Catalog::clears() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Removal> all;
  if (all_cleared_at_ >= 0) all.push_back(Removal::of_everything(all_cleared_at_));
  for (const auto& [space, time] : cleared_at_) all.push_back(Removal::of_namespace(space, time));
  return all;
}

void Catalog::forget_clears() {
  const std::scoped_lock lock(mutex_);
  cleared_at_.clear();
  all_cleared_at_ = -1;
}

void Catalog::set_limits(std::map<NamespaceId, DiskLimits> limits) {
  const std::scoped_lock lock(mutex_);
  if (limits == limits_) return;
  for (const auto& [space, own] : limits) {
    if (own.bytes != limits_[space].bytes && usage_.contains(space))
      share_set_at_[space] = options_.now();
  }
  limits_ = std::move(limits);
  sweep_at_ = 0;
}

WallTime Catalog::expiry_of(NamespaceId space, WallTime put_at) const {
  const auto cleared = cleared_at_.find(space);
  if (put_at <= all_cleared_at_ || (cleared != cleared_at_.end() && put_at <= cleared->second)) {
    return 0;
  }
  const auto limits = limits_.find(space);
  const WallTime ttl = limits != limits_.end() ? limits->second.ttl_ns : 0;
  return ttl == 0 ? kEndOfTime : put_at + ttl;
}

bool Catalog::is_dead(NamespaceId space, WallTime put_at) const {
  const WallTime expiry = expiry_of(space, put_at);
  return expiry != kEndOfTime && expiry <= options_.now();
}

bool Catalog::sweep_is_due() const {
  const std::scoped_lock lock(mutex_);
  return sweep_at_ <= options_.now();
}

template <typename Visit>
void Catalog::visit_in_steps(std::unique_lock<std::mutex>& lock, Visit visit) {
  for (std::size_t bucket = 0, buckets = entries_.bucket_count(); bucket < buckets;) {
    for (auto at = entries_.begin(bucket); at != entries_.end(bucket);) {
      const auto& [key, entry] = *at++;
      visit(key, entry);
    }
    if (++bucket % kBucketsPerStep != 0) continue;
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
    // A table that has grown has moved its entries.
    if (std::exchange(buckets, entries_.bucket_count()) != entries_.bucket_count()) bucket = 0;
  }
}

bool Catalog::is_over_late_share(NamespaceId space) const {
  if (!share_set_at_.contains(space)) return false;
  const auto limits = limits_.find(space);
  const auto usage = usage_.find(space);
  return limits != limits_.end() && limits->second.bytes != 0 && usage != usage_.end() &&
         usage->second.bytes > limits->second.bytes;
}

// It frees an eighth more than it must, so that few rounds are needed.
void Catalog::trim_to_late_share(std::unique_lock<std::mutex>& lock, NamespaceId space) {
  const std::uint64_t share = limits_.at(space).bytes;
  std::uint64_t excess = usage_.at(space).bytes - share + share / 8;
  const WallTime set_at = share_set_at_.at(space);
  std::map<WallTime, std::uint64_t> bytes_by_time;
  visit_in_steps(lock, [&](const Digest&, const CatalogEntry& entry) {
    if (entry.space == space && entry.put_at <= set_at) bytes_by_time[entry.put_at] += entry.size;
  });
  auto last = bytes_by_time.begin();
  for (; last != bytes_by_time.end() && last->second < excess; ++last) excess -= last->second;
  const WallTime until = last != bytes_by_time.end() ? last->first : set_at + 1;
  if (last == bytes_by_time.end() && share_set_at_.at(space) == set_at) share_set_at_.erase(space);
  visit_in_steps(lock, [&](const Digest& key, const CatalogEntry& entry) {
    if (entry.space != space || entry.put_at > until || (entry.put_at == until && excess == 0))
      return;
    if (entry.put_at == until) excess -= std::min(excess, entry.size);
    drop(entries_.find(key));
  });
}

// The records are erased together at the end, so each segment is synced or deleted only once.
Status Catalog::sweep() {
  std::unique_lock lock(mutex_);
  const WallTime now = options_.now();
  std::map<NamespaceId, WallTime> finished = cleared_at_;
  std::vector<RecordId> places;
  sweep_at_ = kEndOfTime;
  visit_in_steps(lock, [&](const Digest& key, const CatalogEntry& entry) {
    if (const WallTime expiry = expiry_of(entry.space, entry.put_at); expiry > now) {
      sweep_at_ = std::min(sweep_at_, expiry);
      return;
    }
    if (entry.place.segment != 0) places.push_back(entry.place);
    forget(entries_.find(key));
  });
  for (const auto& [space, set_at] : std::map(share_set_at_)) {
    if (is_over_late_share(space)) trim_to_late_share(lock, space);
  }
  dead_.insert(dead_.end(), places.begin(), places.end());
  queue_erasure({});
  lock.unlock();
  NPUKIT_TRY(wait_for_removals());

  lock.lock();
  for (const auto& [space, time] : finished) {
    if (cleared_at_[space] == time && time + kClearKeptNs < now) cleared_at_.erase(space);
  }
  return {};
}

}  // namespace npukit::store::disk
