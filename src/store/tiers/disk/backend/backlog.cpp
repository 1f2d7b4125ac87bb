#include "store/tiers/disk/backend/backlog.h"

#include <algorithm>

namespace npukit::store::disk {

std::optional<Wanted> Backlog::add(Wanted wanted, Lane lane) {
  if (!wanted.again) clock_ += wanted.size;
  admit(wanted);
  lanes_[index(lane)].push_back(std::move(wanted));
  if (length() <= kMaxKeys) return std::nullopt;
  const auto longest = std::ranges::max_element(lanes_, {}, &std::deque<Wanted>::size);
  return pop(static_cast<Lane>(longest - lanes_.begin()));
}

void Backlog::admit(Wanted& wanted) {
  Ticket& ticket = tickets_[wanted.digest];
  if (ticket.number == 0 || ticket.serial != wanted.serial)
    ticket = {++last_ticket_, wanted.serial};
  wanted.ticket = ticket.number;
  wanted.born = clock_;
}

std::optional<Backlog::Lane> Backlog::due(bool urgent_only) {
  for (const Lane lane : {Lane::Urgent, Lane::Aging, Lane::Retry}) {
    if (urgent_only && lane != Lane::Urgent) break;
    std::deque<Wanted>& keys = lanes_[index(lane)];
    while (!keys.empty() && !valid(keys.front())) keys.pop_front();
    if (keys.empty()) continue;
    if (lane != Lane::Aging || clock_ - keys.front().born + haste_ >= ripe_age_ ||
        length() > kMaxKeys / 2) {
      return lane;
    }
  }
  return std::nullopt;
}

Wanted Backlog::pop(Lane lane) {
  Wanted wanted = std::move(lanes_[index(lane)].front());
  lanes_[index(lane)].pop_front();
  return wanted;
}

bool Backlog::finish(const Wanted& wanted) {
  return valid(wanted) && tickets_.erase(wanted.digest) > 0;
}

void Backlog::clear() {
  tickets_.clear();
  for (std::deque<Wanted>& keys : lanes_) keys.clear();
}

// At most half of the disk repeats what memory holds, and a quarter of memory is left for bursts.
void Backlog::set_memory(std::uint64_t bytes) {
  ripe_age_ = bytes - std::min(bytes, std::max(disk_bytes_ / 2, bytes / 4));
  haste_ = std::min(haste_, ripe_age_);
}

// The pool does not evict by age alone. This settles where about one value in 64 is missed.
void Backlog::learn(std::uint64_t size, bool caught) {
  haste_ = caught ? haste_ - std::min(haste_, size / 16) : std::min(haste_ + 4 * size, ripe_age_);
}

bool Backlog::valid(const Wanted& wanted) const {
  const auto found = tickets_.find(wanted.digest);
  return found != tickets_.end() && found->second.number == wanted.ticket;
}

std::size_t Backlog::length() const {
  return lanes_[0].size() + lanes_[1].size() + lanes_[2].size();
}

}  // namespace npukit::store::disk
