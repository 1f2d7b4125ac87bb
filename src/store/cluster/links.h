// One client's connections: to its pool's agent, to the directory, and to other hosts.
#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "store/cluster/notice.h"
#include "store/directory/finder.h"
#include "store/meter.h"
#include "store/pool/attachment.h"
#include "store/transport/peer.h"

namespace npukit::store {

// Another host, or this pool's own agent. Thread-safe.
class Host : public std::enable_shared_from_this<Host> {
 public:
  // `suspicion` is where the pool's clients note that this host has failed to answer.
  Host(HostCard host_card, PeerOptions options, Counter& suspicion)
      : card(std::move(host_card)), options_(std::move(options)), suspicion_(suspicion) {}

  // The own agent has no incarnation, and is suspected until it is next seen.
  [[nodiscard]] bool is_own() const { return card.incarnation == 0; }
  [[nodiscard]] bool is_suspect() const {
    return !is_own() && suspicion_.load(std::memory_order_relaxed) == card.incarnation;
  }

  // call(peer) gives `count` results. If the host proves unreachable, nobody waits for it again
  // until the agent has heard from it.
  template <typename Ask>
  auto ask(std::size_t count, Ask call) -> decltype(call(std::declval<Peer&>())) {
    using Results = decltype(call(std::declval<Peer&>()));
    const Result<std::shared_ptr<Peer>> connected = is_suspect() ? still_silent() : peer();
    if (!connected) return Results(count, Failure(connected.error()));
    Results results = call(**connected);
    for (const auto& result : results) {
      if (result || !is_unreachable(result.error())) continue;
      suspect(result.error());
      break;
    }
    return results;
  }

  Result<std::shared_ptr<Peer>> peer();
  // For one that is no longer listed, which a value's GVA can keep for hours. It can still be
  // asked, but keeps no connection between calls.
  void retire();
  void suspect(const Error& cause);
  // Clears the suspicion if the host answers.
  void probe();

  const HostCard card;

 private:
  [[nodiscard]] Failure still_silent() const;

  const PeerOptions options_;
  Counter& suspicion_;
  std::mutex mutex_;
  std::shared_ptr<Peer> peer_;
  bool is_retired_ = false;
};

// The notice as it stood at one moment.
struct Surroundings {
  Notice notice;
  std::shared_ptr<Host> agent;
  std::vector<std::shared_ptr<Host>> others;
  std::unordered_map<Incarnation, std::shared_ptr<Host>> by_incarnation;

  [[nodiscard]] std::chrono::milliseconds lookup_timeout() const {
    return std::chrono::milliseconds(notice.lookup_timeout_ms);
  }
};

// 0 outside a cluster.
inline std::uint32_t rank_of(const Board& board) {
  return board.has(Board::kJoined) ? board.rank.load() - 1 : 0;
}

// Look-ups run on an engine's scheduler thread, and give up soonest.
enum class Patience { LookUp, Transfer };

// Thread-safe.
class Links {
 public:
  Links(Attachment& attachment, Meter meter)
      : attachment_(attachment), board_(attachment.index().board), meter_(meter) {}

  [[nodiscard]] const Board& board() const { return board_; }

  // Whether a key that is not in memory may be elsewhere. Once none can be, no call asks for the
  // surroundings any more, so it is this one that closes the connections to the last hosts.
  [[nodiscard]] bool reach_further() {
    if (board_.has(Board::kDisk | Board::kPeers)) return true;
    if (knows_others_.load(std::memory_order_relaxed)) [[unlikely]] {
      std::ignore = surroundings();
    }
    return false;
  }
  [[nodiscard]] bool agent_is_up(Patience patience) const;
  [[nodiscard]] bool directory_is_up(Patience patience) const;

  [[nodiscard]] std::shared_ptr<const Surroundings> surroundings();
  [[nodiscard]] static Deadline deadline(const Surroundings& around, Patience patience);

  // Unreachable at once while the directory is down.
  Result<std::vector<KeyRecord>> find(const Surroundings& around, std::span<const Digest> keys,
                                      Patience patience, Deadline deadline);
  Result<std::vector<HostCard>> hosts(const Surroundings& around);
  [[nodiscard]] static Failure directory_down(const Surroundings& around);

  // Returns when the directory lists what the pool holds now, or after a look-up's timeout. After
  // that it does not wait again until the agent has heard from the directory.
  void wait_until_listed();

 private:
  [[nodiscard]] std::shared_ptr<const Surroundings> survey(Notice notice) const;
  template <typename Ask>
  auto with_finder(const DirectoryServer& server, Ask ask);

  Attachment& attachment_;
  Board& board_;
  Meter meter_;
  Counter listing_slow_ns_{0};
  std::atomic<bool> knows_others_{false};

  std::mutex mutex_;
  std::uint64_t version_ = 0;
  std::shared_ptr<const Surroundings> surroundings_;
  DirectoryServer server_;
  std::vector<std::unique_ptr<Finder>> idle_finders_;
};

}  // namespace npukit::store
