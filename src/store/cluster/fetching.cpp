#include "store/cluster/fetching.h"

#include "store/cluster/errands.h"
#include "store/cluster/transfers.h"
#include "store/plan.h"
#include "store/reading.h"

namespace npukit::store {
namespace {

using Places = std::span<const std::uint32_t>;

// Each costs the transport's patience, and a read must end within two seconds.
constexpr int kMostSilentRounds = 2;
// A host that refuses the connection costs no such time.
constexpr std::chrono::milliseconds kShortestSilence{100};
// A get reads its own disk in steps of at most this, and copies one while the next is being read.
constexpr std::uint64_t kMostRestoreBytes = 64 * kMiB;

bool is_worth_another_try(const Error& error) {
  return error.code == ErrorCode::NotFound || error.code == ErrorCode::SizeMismatch ||
         is_unreachable(error);
}

// Calls attempt(host, keys) for each key's copies that suit it, one after the other, until its
// result is a success or final. The results start as misses.
template <typename T, typename Suits, typename Attempt>
void try_copies(const Whereabouts& where, std::span<Result<T>> results, Suits suits,
                Attempt attempt) {
  std::vector<std::uint32_t> tried(results.size());
  for (int silent_rounds = 0; silent_rounds < kMostSilentRounds;) {
    Errands errands;
    for (std::uint32_t i = 0; i < results.size(); ++i) {
      if (results[i] || !is_worth_another_try(results[i].error())) continue;
      for (const Copy& copy : where.of(i).subspan(tried[i])) {
        ++tried[i];
        if (copy.host->is_suspect() || !suits(copy)) continue;
        errands.add(*copy.host, i);
        break;
      }
    }
    if (errands.empty()) return;
    const Deadline quick_until = Deadline::clock::now() + kShortestSilence;
    errands.run(attempt);
    bool silent = false;
    for (Result<T>& result : results) {
      if (result || !is_unreachable(result.error())) continue;
      silent = true;
      result = no_such_key();
    }
    silent_rounds += silent && Deadline::clock::now() > quick_until ? 1 : 0;
  }
}

// The items of one get that its pool's memory lacks.
class Fetcher {
 public:
  Fetcher(Session& session, std::span<const GetItem> items)
      : session_(session), items_(items), results_(items_.size(), no_such_key()) {
    for (const GetItem& item : items_) {
      keys_.push_back(item.key);
      sizes_.push_back(total_size(item.pieces).value_or(0));
    }
  }

  std::vector<Status> run(const Whereabouts& where) && {
    const auto fits = [this](const Copy& copy) { return copy.listing.size == sizes_[copy.key]; };
    for (std::uint32_t i = 0; i < items_.size(); ++i) {
      if (where.of(i).empty() || std::ranges::any_of(where.of(i), fits)) continue;
      results_[i] = size_mismatch(where.of(i).front().listing.size, sizes_[i]);
    }
    try_copies(where, std::span(results_), fits, [this](Host& host, Places places) {
      host.is_own() ? read_own_disk(host, places) : fetch(host, places);
    });
    return std::move(results_);
  }

 private:
  void fetch(Host& host, Places places) {
    std::vector<FetchItem> fetches;
    for (const std::uint32_t i : places) {
      fetches.push_back({items_[i].key, items_[i].pieces, items_[i].memory});
    }
    scatter(fetch_from(session_, host, fetches), places, results_);
    Traffic::Flow hits;
    for (const std::uint32_t i : places) {
      if (results_[i]) hits = {hits.values + 1, hits.bytes + sizes_[i]};
    }
    session_.meter.count(host.is_own() ? Flow::DiskHit : Flow::RemoteHit, hits.values, hits.bytes);
  }

  // Through the pool's memory, where the value then stays, or else through the agent's socket.
  void read_own_disk(Host& agent, Places places) {
    const std::uint64_t most = std::min(kMostRestoreBytes, session_.index.capacity() / 4);
    const auto next_step = [&] {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < places.size(); ++count) {
        bytes += sizes_[places[count]];
        if (count > 0 && bytes > most) break;
      }
      return std::exchange(places, places.subspan(count)).first(count);
    };
    const auto restore = [&](Places step) {
      const auto keys = pick<std::string_view>(keys_, step);
      const auto restored =
          agent.ask(keys.size(), [&](Peer& peer) { return peer.act(Action::Prefetch, keys); });
      return restored.front() || !is_unreachable(restored.front().error());
    };

    Places step = next_step();
    for (bool answered = restore(step); answered && !step.empty();) {
      const Places upcoming = next_step();
      std::optional<Beside<bool>> restoring;
      if (!upcoming.empty()) restoring.emplace([&] { return restore(upcoming); });
      read_restored(agent, step);
      answered = restoring && restoring->get();
      step = upcoming;
    }
  }

  void read_restored(Host& agent, Places places) {
    std::vector<Status> read(places.size());
    read_batch(session_, pick(items_, places), read, Flow::DiskHit);
    scatter(std::move(read), places, results_);
    std::vector<std::uint32_t> left;
    std::ranges::copy_if(places, std::back_inserter(left),
                         [this](std::uint32_t i) { return is_miss(results_[i]); });
    if (!left.empty()) fetch(agent, left);
  }

  Session& session_;
  std::span<const GetItem> items_;
  std::vector<Status> results_;
  std::vector<std::string_view> keys_;
  std::vector<std::uint64_t> sizes_;
};

}  // namespace

Whereabouts locate_for_transfer(Session& session, Keys keys) {
  return {session.links, keys, Patience::Transfer, Whereabouts::Wanted::Any};
}

std::vector<Status> fetch_values(Session& session, std::span<const GetItem> items) {
  std::vector<std::string_view> keys(items.size());
  std::ranges::transform(items, keys.begin(), &GetItem::key);
  return fetch_values(session, items, locate_for_transfer(session, keys));
}

std::vector<Status> fetch_values(Session& session, std::span<const GetItem> items,
                                 const Whereabouts& where) {
  return Fetcher(session, items).run(where);
}

void restore_from_disk(Session& session, Keys keys) {
  if (!session.index.board.has(Board::kDisk) || !session.links.agent_is_up(Patience::Transfer)) {
    return;
  }
  session.links.surroundings()->agent->ask(
      keys.size(), [&](Peer& peer) { return peer.act(Action::Prefetch, keys); });
}

std::vector<Result<FarPin>> pin_far(Session& session, Keys keys, std::chrono::milliseconds duration,
                                    OwnDisk own_disk) {
  std::vector<Result<FarPin>> results(keys.size(), no_such_key());
  const Whereabouts where = locate_for_transfer(session, keys);
  const auto pin_at = [&](Host& host, Places places) {
    const auto asked = pick(keys, places);
    auto pins = host.ask(asked.size(), [&](Peer& peer) { return peer.pin(asked, duration); });
    for (std::size_t at = 0; at < places.size(); ++at) {
      results[places[at]] = std::move(pins[at]).map([&](RemotePin&& pin) {
        session.meter.count(host.is_own() ? Flow::DiskHit : Flow::RemoteHit, 1, pin.size);
        FarValue value{host.shared_from_this(), std::string(asked[at]), pin.serial, pin.size};
        return FarPin{std::make_shared<FarValue>(std::move(value)), std::move(pin.pin)};
      });
    }
  };
  const auto suits = [&](const Copy& copy) {
    return own_disk == OwnDisk::Use || !copy.host->is_own();
  };
  try_copies(where, std::span(results), suits, pin_at);
  return results;
}

}  // namespace npukit::store
