#include "store/agent/feed.h"

#include <algorithm>

namespace npukit::store {
namespace {

constexpr std::size_t kMovementsPerReport = 4096;

}  // namespace

Feed::Feed(Index& index, Report report)
    : index_(index),
      report_(std::move(report)),
      known_puts_(index.header.ledger.puts.get() - index.header.ledger.objects.get()),
      evictions_(index.header.ledger.evictions.get()) {
  index_.board.flags.fetch_or(Board::kWatched);
}

Feed::~Feed() { index_.board.flags.fetch_and(~Board::kWatched); }

std::uint64_t Feed::catch_up() {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t recoveries = index_.header.ledger.recoveries.get();
  const std::uint64_t evictions = index_.header.ledger.evictions.get();
  const std::uint64_t puts = index_.header.ledger.puts.get();
  const std::uint64_t end = index_.board.changes.end();
  const bool is_whole =
      recoveries == recoveries_ &&
      index_.board.changes.read(position_, end, [this](const auto& note) { compare(note[0]); });
  if (!is_whole) index_.entries.for_each([this](EntryId id) { compare(id); });
  flush();
  count_overlooked(puts);
  evictions_ = evictions;
  recoveries_ = recoveries;
  return position_ = end;
}

void Feed::compare(EntryId id) {
  const Entry& entry = index_.entries[id];
  const EntryStamp stamp = entry.stamp.load(std::memory_order_acquire);
  if (id / 2 >= reported_.size()) reported_.resize(id / 2 + 1);
  Reported& last = reported_[id / 2];
  if (last.stamp == stamp) return;
  if (last.stamp.state() == EntryState::Live)
    movements_.push_back({last.digest, last.stamp.serial()});
  last = {};

  const std::uint64_t size = entry.size.load(std::memory_order_relaxed);
  std::optional<std::string> key = index_.entries.live_key(id);
  // If it has changed again, another note is on its way.
  if (key && index_.entries.unchanged(id, stamp)) {
    last = {Digest::of(*key), stamp};
    ++known_puts_;
    movements_.push_back({last.digest, stamp.serial(), size, std::move(*key)});
  }
  if (movements_.size() >= kMovementsPerReport) flush();
}

// No more than were evicted meanwhile: the rest were removed, which is no loss.
void Feed::count_overlooked(std::uint64_t puts) {
  const auto unseen = static_cast<std::int64_t>(puts - known_puts_);
  if (unseen <= 0) return;
  known_puts_ = puts;
  overlooked_ += std::min<std::uint64_t>(unseen, index_.header.ledger.evictions.get() - evictions_);
}

void Feed::flush() {
  if (!movements_.empty()) report_(movements_);
  movements_.clear();
}

}  // namespace npukit::store
