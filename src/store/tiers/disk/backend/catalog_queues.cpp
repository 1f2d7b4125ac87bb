#include <algorithm>

#include "base/errors.h"
#include "store/tiers/disk/backend/catalog.h"

namespace npukit::store::disk {
namespace {

constexpr std::size_t kStageKeys = 64;  // This many are pinned at once.
constexpr std::uint64_t kStageBytes = 2 * kMiB;
constexpr std::uint64_t kRoundBytes = 32 * kMiB;  // A removal waits for no more than this.
constexpr auto kRetryPause = std::chrono::milliseconds(250);

}  // namespace

void Catalog::add_write(PendingWrite pending) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(pending.digest);
  if (found == entries_.end() || is_dead(found->second))
    return enqueue(std::move(pending), Backlog::Queue::Aging);
  CatalogEntry& entry = found->second;
  if (entry.serial == pending.serial && entry.size == pending.size && !entry.unverified) return;
  // A serial is unknown during a restore, and for what an earlier agent wrote. The put's time then
  // tells that the value is the same, unless the record's time was unusable.
  const bool lacks_serial =
      std::exchange(entry.restored, false) || (entry.serial == 0 && entry.put_at > 1);
  if (!lacks_serial || entry.size != pending.size || entry.put_at != pending.put_at) {
    entry.unverified = true;
  }
  enqueue(std::move(pending), Backlog::Queue::Urgent);
}

void Catalog::add_rewrite(PendingWrite pending) {
  const std::scoped_lock lock(mutex_);
  if (stopped_ || entries_.contains(pending.digest) || backlog_.has(pending.digest)) return;
  enqueue(std::move(pending), Backlog::Queue::Retry);
}

std::vector<PendingWrite> Catalog::next(std::uint64_t memory_bytes) {
  std::unique_lock lock(mutex_);
  std::vector<PendingWrite> batch;
  while (!stopped_) {
    backlog_.set_memory(closing_ ? 0 : memory_bytes);
    // While writes fail, one value at a time finds out whether they still do.
    const bool pausing = write_error_ && Clock::now() < retry_at_;
    for (std::uint64_t bytes = 0; batch.size() < kStageKeys && bytes < kStageBytes;) {
      const auto queue = backlog_.due(pausing || (write_error_ && staging_used_ > 0));
      if (!queue || !has_space(backlog_.front(*queue).size)) break;
      batch.push_back(backlog_.pop(*queue));
      staging_used_ += space_for_staging(batch.back().size);
      bytes += batch.back().size;
    }
    if (!batch.empty()) break;
    if (pausing) {
      stagers_.wait_for(lock, Clock::time_to_block(retry_at_));
    } else {
      stagers_.wait(lock);
    }
  }
  return batch;
}

bool Catalog::claim(PendingWrite& pending) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(pending.digest);
  if (found != entries_.end() && found->second.serial == pending.serial &&
      !found->second.unverified) {
    return false;
  }
  // Rather than compete with the stagers for space, it may exceed the limit by one value.
  progress_.wait(lock, [&] { return staging_used_ <= options_.staging_bytes; });
  backlog_.admit(pending);
  staging_used_ += space_for_staging(pending.size);
  return true;
}

bool Catalog::unchanged(const PendingWrite& pending, const Held& value, std::uint64_t checksum) {
  const std::scoped_lock lock(mutex_);
  CatalogEntry* entry = with_bytes(pending.digest, value.size, checksum);
  if (entry == nullptr) return false;
  // A record with an earlier time would expire too soon after a restart.
  const bool is_renewed = entry->put_at < value.put_at;
  if (is_renewed && expiry_of(entry->space, entry->put_at) != kEndOfTime) return false;
  if (backlog_.finish(pending)) {
    entry->serial = value.serial;
    entry->put_at = value.put_at;
    entry->unverified = false;
    if (is_renewed) announce(pending.digest, entry);
  }
  release(pending.size);
  return true;
}

void Catalog::stage(const PendingWrite& pending, StagedPtr value, std::uint64_t serial) {
  const std::scoped_lock lock(mutex_);
  release(pending.size);
  const NamespaceId space = FullKey::parse(pending.key).space;
  if (!backlog_.finish(pending) || is_dead(space, value->put_at)) return;
  backlog_.learn(pending.size, true);
  set(pending.digest, {space, value->put_at, value->size, value->checksum, serial, value});
  staging_used_ += space_for_staging(value->size);
  ++staged_count_;
  staged_.push_back(std::move(value));
  writer_.notify_one();
}

void Catalog::missed(const PendingWrite& pending) {
  const std::scoped_lock lock(mutex_);
  release(pending.size);
  give_up(pending);
}

Result<CatalogEntry> Catalog::wait_until_written(const Digest& key) {
  std::unique_lock lock(mutex_);
  auto found = entries_.end();
  progress_.wait(lock, [&] {
    found = entries_.find(key);
    return found == entries_.end() || !found->second.staged;
  });
  if (found != entries_.end()) return found->second;
  if (write_error_) return Failure(*write_error_);
  return fail(ErrorCode::NoSpace, "the disk folder {} has no space for the value", options_.folder);
}

WriterRound Catalog::round() {
  std::unique_lock lock(mutex_);
  Clock::wait_until(writer_, lock, Clock::now() + std::chrono::seconds(1), [&] {
    return stopped_ || removals_ > removals_done_ || inspections_ > inspections_done_ ||
           !staged_.empty();
  });
  WriterRound round{.dead = std::exchange(dead_, {}),
                    .removals = removals_,
                    .last = stopped_,
                    .to_inspect = std::exchange(to_inspect_, {}),
                    .inspections = inspections_ > inspections_done_ ? inspections_ : 0};
  for (std::uint64_t bytes = 0; !stopped_ && !staged_.empty() && bytes < kRoundBytes;) {
    StagedPtr value = std::move(staged_.front());
    staged_.pop_front();
    const auto found = entries_.find(value->digest);
    if (found != entries_.end() && found->second.staged == value) {
      bytes += footprint(value->size);
      round.values.push_back(std::move(value));
    } else {
      --staged_count_;
      release(value->size);
    }
  }
  return round;
}

void Catalog::written(const StagedPtr& value, RecordId place, std::uint64_t offset) {
  const std::scoped_lock lock(mutex_);
  --staged_count_;
  release(value->size);
  write_error_.reset();
  ++stats_.writes;
  stats_.written_bytes += value->size;
  const auto found = entries_.find(value->digest);
  if (found == entries_.end() || found->second.staged != value)
    return queue_erasure({.place = place});
  found->second.staged = nullptr;
  found->second.place = place;
  found->second.offset = offset;
}

void Catalog::failed(std::span<const StagedPtr> values, const Error& error) {
  const std::scoped_lock lock(mutex_);
  write_error_ = error;
  // A folder that has been deleted must not pass for a missing key.
  if (error.code == ErrorCode::NotFound) write_error_->code = ErrorCode::System;
  retry_at_ = Clock::now() + kRetryPause;
  ++stats_.write_errors;
  for (const StagedPtr& value : values) {
    --staged_count_;
    release(value->size);
    const auto found = entries_.find(value->digest);
    if (found == entries_.end() || found->second.staged != value) continue;
    const std::uint64_t serial = found->second.serial;
    drop(found);
    if (backlog_.has(value->digest)) continue;
    enqueue({value->key, value->digest, value->size, serial, value->put_at, true},
            Backlog::Queue::Retry);
  }
}

void Catalog::close(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  closing_ = true;
  retry_at_ = {};
  stagers_.notify_all();
  Clock::wait_until(progress_, lock, Clock::now() + timeout, [&, errors = stats_.write_errors] {
    return backlog_.size() + staged_count_ == 0 || stats_.write_errors > errors;
  });
  backlog_.clear();
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    entry = entry->second.unverified ? drop(entry) : std::next(entry);
  }
  stopped_ = true;
  stagers_.notify_all();
  writer_.notify_one();
}

std::uint64_t Catalog::space_for_staging(std::uint64_t size) {
  return footprint(std::max(size, kBlockBytes));
}

bool Catalog::has_space(std::uint64_t size) const {
  return staging_used_ == 0 || staging_used_ + space_for_staging(size) <= options_.staging_bytes;
}

void Catalog::release(std::uint64_t size) {
  staging_used_ -= space_for_staging(size);
  if (backlog_.size() > 0) stagers_.notify_all();
  progress_.notify_all();
}

void Catalog::enqueue(PendingWrite pending, Backlog::Queue queue) {
  if (const auto surplus = backlog_.add(std::move(pending), queue)) give_up(*surplus);
  stagers_.notify_one();
}

// The new value left memory unseen, so a copy on disk may be stale unless it has that serial.
void Catalog::give_up(const PendingWrite& pending) {
  if (!backlog_.finish(pending)) return;
  const auto found = entries_.find(pending.digest);
  if (found != entries_.end()) {
    if (found->second.serial == pending.serial) found->second.unverified = false;
    if (!found->second.unverified) return;
    drop(found);
  }
  if (is_dead(FullKey::parse(pending.key).space, pending.put_at)) return;
  ++stats_.missed;
  backlog_.learn(pending.size, false);
}

}  // namespace npukit::store::disk
