#include "store/cluster/orders.h"

#include "store/cluster/errands.h"
#include "store/cluster/locating.h"
#include "store/cluster/removals.h"
#include "store/maintenance.h"

namespace npukit::store {
namespace {

constexpr std::uint32_t kCopiesElsewhere = Board::kHadDisk | Board::kJoined | Board::kPeers;

// What several holders said of one key comes to: a failure, else a success, else that there is no
// disk, else a miss.
void merge(Status& result, Status another) {
  const auto weight = [](const Status& status) {
    if (status) return 2;
    return is_miss(status) ? 0 : status.error().code == ErrorCode::Unsupported ? 1 : 3;
  };
  if (weight(another) > weight(result)) result = std::move(another);
}

bool has_working_agent(const Session& session) {
  return session.index.board.has(Board::kDisk | Board::kJoined | Board::kPeers) &&
         session.links.agent_is_up(Patience::Transfer);
}

std::vector<Status> tell_agent(Session& session, Action action, Keys keys) {
  const std::size_t count =
      action == Action::Clear || action == Action::ClearLocal ? 1 : keys.size();
  if (!has_working_agent(session)) {
    return std::vector<Status>(count,
                               fail(ErrorCode::Unreachable, "the agent of pool '{}' is not running",
                                    session.attachment->name()));
  }
  return session.links.surroundings()->agent->ask(
      count, [&](Peer& peer) { return peer.act(action, keys); });
}

void tell_other_holders(Session& session, Action action, Keys keys, std::span<Status> results) {
  if (!session.index.board.has(Board::kPeers)) return;
  const Whereabouts where(
      session.links, keys, Patience::Transfer,
      action == Action::Remove ? Whereabouts::Wanted::Listed : Whereabouts::Wanted::All);
  Errands errands;
  for (std::uint32_t i = 0; i < keys.size(); ++i) {
    if (!where.complete() && action == Action::Remove) merge(results[i], where.complete());
    for (const Copy& copy : where.of(i)) {
      if (!copy.host->is_own()) errands.add(*copy.host, i);
    }
  }
  std::mutex mutex;
  errands.run([&](Host& host, std::span<const std::uint32_t> places) {
    const auto asked = pick(keys, places);
    auto answers = host.ask(asked.size(), [&](Peer& peer) { return peer.act(action, asked); });
    // Key info must show the values in memory when a prefetch returns. Reads need no such wait.
    if (action == Action::Prefetch)
      host.ask(1, [](Peer& peer) { return peer.act(Action::Ping, {}); });
    const std::scoped_lock lock(mutex);
    for (std::size_t at = 0; at < places.size(); ++at) {
      merge(results[places[at]], std::move(answers[at]));
    }
  });
}

void remove_beyond_memory(Session& session, Keys keys, std::span<Status> results) {
  const bool has_disk = session.index.board.has(Board::kDisk);
  std::vector<Status> answers = tell_agent(session, Action::Remove, keys);
  std::vector<Digest> untold;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const bool answered = answers[i] || !is_unreachable(answers[i].error());
    if (answered) merge(results[i], std::move(answers[i]));
    if (answered && has_disk) continue;
    untold.push_back(Digest::of(keys[i]));
    if (is_miss(results[i]) && session.index.board.has(Board::kHadDisk)) {
      results[i] =
          fail(ErrorCode::NotFound,
               "no such key in memory; if the pool's disk has it, the next agent there drops it");
    }
  }
  if (const Status noted = leave_word_of_removal(session, untold); !noted) {
    for (Status& result : results) merge(result, noted);
  }
  tell_other_holders(session, Action::Remove, keys, results);
}

// Runs the action on the valid keys alone.
template <typename Run>
void with_valid(Keys keys, std::span<Status> results, Run run) {
  const auto valid =
      places_where(keys.size(), [&](std::uint32_t i) { return is_valid_key(keys[i]); });
  if (valid.empty()) return;
  std::vector<Status> some = pick<Status>(results, valid);
  run(pick(keys, valid), some);
  scatter(std::move(some), valid, results);
}

}  // namespace

void remove_everywhere(Session& session, Keys keys, std::span<Status> results) {
  remove_keys(session, keys, results);
  if (!session.index.board.has(kCopiesElsewhere)) return;
  with_valid(keys, results, [&](Keys valid, std::span<Status> so_far) {
    remove_beyond_memory(session, valid, so_far);
  });
}

Status clear_everywhere(Session& session) {
  NPUKIT_TRY(remove_all_keys(session));
  const Board& board = session.index.board;
  if (!board.has(kCopiesElsewhere)) return {};
  const bool had_joined = board.has(Board::kJoined);
  Status told = tell_agent(session, Action::Clear, {}).front();
  if (!told || !board.has(Board::kDisk)) {
    NPUKIT_TRY(leave_word_of_removal(session, {&kAllKeys, 1}));
  }
  if (!board.has(Board::kPeers)) return {};
  return had_joined ? told : Links::directory_down(*session.links.surroundings());
}

Status clear_this_host(Session& session) {
  NPUKIT_TRY(remove_all_keys(session));
  const Board& board = session.index.board;
  if (!board.has(kCopiesElsewhere)) return {};
  const Status told = tell_agent(session, Action::ClearLocal, {}).front();
  if (told && board.has(Board::kDisk)) return {};
  return leave_word_of_removal(session, {&kAllKeys, 1});
}

std::vector<Status> move_everywhere(Session& session, Action action, Keys keys) {
  const Board& board = session.index.board;
  std::vector<Status> results;
  for (const std::string_view key : keys) {
    if (!is_valid_key(key)) {
      results.emplace_back(invalid_key(key));
    } else if (board.has(Board::kPeers) && !session.index.keys.find(Key::of(key))) {
      results.emplace_back(no_such_key());  // Unless a holder says otherwise.
    } else {
      results.emplace_back(
          fail(ErrorCode::Unsupported, "pool '{}' has no disk tier", session.attachment->name()));
    }
  }
  with_valid(keys, results, [&](Keys valid, std::span<Status> so_far) {
    if (board.has(Board::kDisk)) {
      std::ranges::move(tell_agent(session, action, valid), so_far.begin());
      session.links.wait_until_listed();
    }
    tell_other_holders(session, action, valid, so_far);
  });
  return results;
}

}  // namespace npukit::store
