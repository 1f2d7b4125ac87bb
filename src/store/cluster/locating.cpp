#include "store/cluster/locating.h"

#include <algorithm>
#include <numeric>

#include "base/span.h"
#include "store/pool/lending.h"

namespace npukit::store {

Whereabouts::Whereabouts(Links& links, Keys keys, Patience patience, Wanted wanted)
    : around_(links.surroundings()), starts_(keys.size() + 1) {
  if (keys.empty()) return;
  const Span span("npukit.look_up_remote");
  const Board& board = links.board();
  const Deadline deadline = Links::deadline(*around_, patience);
  if (board.has(Board::kDisk) && links.agent_is_up(patience)) ask_agent(keys, deadline);
  if (board.has(Board::kPeers)) ask_directory(links, keys, patience, wanted, deadline);

  // Readers on different hosts prefer different replicas, and each keeps to one for a whole prefix.
  const std::uint32_t rank = rank_of(board);
  const auto order = [rank](const Copy& copy) {
    return std::tuple(copy.key, !copy.host->is_own(), copy.listing.tier,
                      copy.host->card.rank - rank);
  };
  if (!std::ranges::is_sorted(copies_, {}, order)) std::ranges::sort(copies_, {}, order);
  for (const Copy& copy : copies_) ++starts_[copy.key + 1];
  std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
}

void Whereabouts::ask_agent(Keys keys, Deadline deadline) {
  Host& agent = *around_->agent;
  const auto valid =
      places_where(keys.size(), [&](std::uint32_t i) { return is_valid_key(keys[i]); });
  const auto listings = agent.peer().and_then(
      [&](const auto& peer) { return peer->describe(pick(keys, valid), deadline); });
  if (!listings) {
    agent.suspect(listings.error());
    return;
  }
  for (std::size_t i = 0; i < valid.size(); ++i) {
    if (const auto& listing = (*listings)[i]) copies_.push_back({valid[i], &agent, *listing});
  }
}

void Whereabouts::ask_directory(Links& links, Keys keys, Patience patience, Wanted wanted,
                                Deadline deadline) {
  if (!links.directory_is_up(patience)) {
    complete_ = Links::directory_down(*around_);
    return;
  }
  std::vector<std::uint32_t> asked;
  std::vector<Digest> digests;
  asked.reserve(keys.size());
  digests.reserve(keys.size());
  auto known = wanted == Wanted::Any ? copies_.begin() : copies_.end();
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    if (known != copies_.end() && known->key == i) {
      ++known;
    } else {
      asked.push_back(i);
      digests.push_back(Digest::of(keys[i]));
    }
  }
  if (asked.empty()) return;
  const auto records = links.find(*around_, digests, patience, deadline);
  if (!records) {
    complete_ = Failure(records.error());
    return;
  }

  copies_.reserve(copies_.size() + records->size());
  Incarnation last = 0;
  Host* host = nullptr;
  for (const KeyRecord& record : *records) {
    if (record.holder != last) {
      last = record.holder;
      const auto found = around_->by_incarnation.find(last);
      const bool usable = found != around_->by_incarnation.end() &&
                          (wanted == Wanted::Listed || !found->second->is_suspect());
      host = usable ? found->second.get() : nullptr;
    }
    if (host != nullptr && record.listing.size <= kMostPoolBytes)
      copies_.push_back({asked[record.key], host, record.listing});
  }
}

}  // namespace npukit::store
