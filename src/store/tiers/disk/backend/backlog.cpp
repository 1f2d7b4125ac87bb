#include "store/tiers/disk/backend/backlog.h"

#include <algorithm>

namespace npukit::store::disk {

std::optional<PendingWrite> Backlog::add(PendingWrite pending, Queue queue) {
  if (!pending.is_rewrite) clock_ += pending.size;
  admit(pending);
  queues_[index(queue)].push_back(std::move(pending));
  if (length() <= kMaxKeys) return std::nullopt;
  const auto longest = std::ranges::max_element(queues_, {}, &std::deque<PendingWrite>::size);
  return pop(static_cast<Queue>(longest - queues_.begin()));
}

void Backlog::admit(PendingWrite& pending) {
  Ticket& ticket = tickets_[pending.digest];
  if (ticket.number == 0 || ticket.serial != pending.serial)
    ticket = {++last_ticket_, pending.serial, pending.put_at};
  pending.ticket = ticket.number;
  pending.queued_at = clock_;
}

std::optional<Backlog::Queue> Backlog::due(bool urgent_only) {
  for (const Queue queue : {Queue::Urgent, Queue::Aging, Queue::Retry}) {
    if (urgent_only && queue != Queue::Urgent) break;
    std::deque<PendingWrite>& keys = queues_[index(queue)];
    while (!keys.empty() && !valid(keys.front())) keys.pop_front();
    if (keys.empty()) continue;
    if (queue != Queue::Aging || clock_ - keys.front().queued_at + age_reduction_ >= due_age_ ||
        length() > kMaxKeys / 2) {
      return queue;
    }
  }
  return std::nullopt;
}

PendingWrite Backlog::pop(Queue queue) {
  PendingWrite pending = std::move(queues_[index(queue)].front());
  queues_[index(queue)].pop_front();
  return pending;
}

bool Backlog::finish(const PendingWrite& pending) {
  return valid(pending) && tickets_.erase(pending.digest) > 0;
}

void Backlog::cancel(const Digest& key, WallTime time) {
  const auto found = tickets_.find(key);
  if (found != tickets_.end() && found->second.put_at <= time) tickets_.erase(found);
}

void Backlog::clear() {
  tickets_.clear();
  for (std::deque<PendingWrite>& keys : queues_) keys.clear();
}

// At most half of the disk repeats what memory holds, and a quarter of memory is left for bursts.
void Backlog::set_memory(std::uint64_t bytes) {
  due_age_ = bytes - std::min(bytes, std::max(disk_bytes_ / 2, bytes / 4));
  age_reduction_ = std::min(age_reduction_, due_age_);
}

// The pool does not evict by age alone. This settles where about one value in 64 is missed.
void Backlog::learn(std::uint64_t size, bool was_in_memory) {
  age_reduction_ = was_in_memory ? age_reduction_ - std::min(age_reduction_, size / 16)
                                 : std::min(age_reduction_ + 4 * size, due_age_);
}

bool Backlog::valid(const PendingWrite& pending) const {
  const auto found = tickets_.find(pending.digest);
  return found != tickets_.end() && found->second.number == pending.ticket;
}

std::size_t Backlog::length() const {
  return queues_[0].size() + queues_[1].size() + queues_[2].size();
}

}  // namespace npukit::store::disk
