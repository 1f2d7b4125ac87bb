#include "store/cache/change_stream.h"

#include <algorithm>

namespace npukit::store {
namespace {

constexpr std::size_t kEventsPerBatch = 4096;

}  // namespace

ChangeStream::~ChangeStream() {
  if (is_watching()) index_.control.flags.fetch_and(~ControlBlock::kWatched);
}

void ChangeStream::publish(std::span<const Event> events) const {
  for (const Subscriber& subscriber : subscribers_) subscriber(events);
}

void ChangeStream::watch_pool() {
  const Counters& counters = index_.header.counters;
  known_puts_ = counters.puts.get() - counters.objects.get();
  evictions_ = counters.evictions.get();
  index_.control.flags.fetch_or(ControlBlock::kWatched);
  is_watching_ = true;
}

std::uint64_t ChangeStream::catch_up() {
  if (!is_watching()) return 0;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t recoveries = index_.header.counters.recoveries.get();
  const std::uint64_t evictions = index_.header.counters.evictions.get();
  const std::uint64_t puts = index_.header.counters.puts.get();
  const WallTime started_at = index_.namespaces.clock.tick();
  const bool was_idle = index_.header.writer_lock.load() == 0;
  const std::uint64_t end = index_.control.changes.end();
  const bool is_whole = recoveries == recoveries_ &&
                        index_.control.changes.read(
                            position_, end, [this](const auto& record) { compare(record[0]); });
  if (!is_whole) index_.entries.for_each([this](EntryId id) { compare(id); });
  flush();
  // A batch that is being published has its time already, and not yet all its records.
  if (was_idle) watched_until_ = started_at;
  count_overlooked(puts);
  evictions_ = evictions;
  recoveries_ = recoveries;
  return position_ = end;
}

void ChangeStream::compare(EntryId id) {
  const Entry& entry = index_.entries[id];
  const EntryStamp stamp = entry.stamp.load(std::memory_order_acquire);
  if (id / 2 >= reported_.size()) reported_.resize(id / 2 + 1);
  Reported& last = reported_[id / 2];
  if (last.stamp == stamp) return;
  if (last.stamp.state() == EntryState::Live)
    events_.push_back({last.digest, {.serial = last.stamp.serial()}});
  last = {};

  const std::optional<Index::LiveValue> value = index_.live_value(id);
  // If it has changed again, another record follows.
  if (value && value->stamp == stamp) {
    const FullKey key{value->space, value->key};
    last = {Digest::of(key), stamp};
    ++known_puts_;
    events_.push_back({last.digest,
                       {value->size, stamp.serial(), TierKind::Memory, value->put_at},
                       true,
                       key.text()});
  }
  if (events_.size() >= kEventsPerBatch) flush();
}

// The count is capped by the evictions meanwhile. The rest were removed, which is no loss.
void ChangeStream::count_overlooked(std::uint64_t puts) {
  const auto unseen = static_cast<std::int64_t>(puts - known_puts_);
  if (unseen <= 0) return;
  known_puts_ = puts;
  overlooked_ +=
      std::min<std::uint64_t>(unseen, index_.header.counters.evictions.get() - evictions_);
}

void ChangeStream::flush() {
  if (!events_.empty()) publish(events_);
  events_.clear();
}

}  // namespace npukit::store
