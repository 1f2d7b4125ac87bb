#pragma once

#include <atomic>
#include <mutex>

#include "store/core/cluster_records.h"
#include "store/core/transport/peer.h"

namespace npukit::store {

// A pool's clients share these two words about another host. A client's failure may be its own, so
// it only asks the pool's agent for a check, and the agent alone says that the host is down.
struct HostHealth {
  static constexpr std::uint64_t kCheckWanted = 1;
  static constexpr std::uint64_t kWasSilent = 2;  // A client has waited out its timeout.
  static constexpr std::uint64_t kFlags = kCheckWanted | kWasSilent;

  std::atomic<std::uint64_t>* down = nullptr;    // It has the incarnation that failed its check.
  std::atomic<std::uint64_t>* checks = nullptr;  // It counts them, above the flags.
};

// A host is an agent as a client sees it, its own pool's included. It is thread-safe.
class Host : public Source {
 public:
  // The pool's own agent has a record with no incarnation, and no `health`.
  Host(HostRecord host_record, PeerOptions options, HostHealth health = {})
      : Source(host_record.incarnation == 0, host_record.rank, host_record.pool_id),
        record(std::move(host_record)),
        options_(std::move(options)),
        health_(health) {}

  // Whether the own agent is down is told by its heartbeat instead.
  [[nodiscard]] bool is_down() const final;

  // call(peer) gives `count` results. If the host proves unreachable, this client does not wait
  // for it again until the pool's agent has checked it.
  template <typename Call>
  auto ask(std::size_t count, Call call) -> decltype(call(std::declval<Peer&>())) {
    using Results = decltype(call(std::declval<Peer&>()));
    const Result<std::shared_ptr<Peer>> connected = peer_unless_down();
    if (!connected) return Results(count, Failure(connected.error()));
    const Deadline silent_from = Clock::now() + options_.timeout;
    Results results = call(**connected);
    for (const auto& result : results) {
      if (result || !is_unreachable(result.error())) continue;
      note_failure(result.error(), Clock::now() >= silent_from);
      break;
    }
    return results;
  }
  // Returns one result for each key, or one in all for an action that takes none.
  Statuses act(Action action, Keys keys = {}, std::chrono::milliseconds duration = {}) {
    return ask(takes_keys(action) ? keys.size() : 1,
               [&](Peer& peer) { return peer.act(action, keys, duration); });
  }

  Result<std::shared_ptr<Peer>> peer();
  // A lease can refer to a host for hours after it has left the cluster. A retired host can be
  // asked, but keeps no connection between calls.
  void retire();
  void note_failure(const Error& cause, bool was_silent = false);
  // Returns when a call of this client last failed, or 0.
  [[nodiscard]] std::uint64_t failed_ns() const {
    return failed_ns_.load(std::memory_order_relaxed);
  }

  // As Peer::connect. It leaves this object as it is.
  [[nodiscard]] Result<std::unique_ptr<Peer>> connect_anew() const;
  // Only the pool's agent calls these two. A probe tells all clients whether the host is down.
  [[nodiscard]] bool needs_probe() const;
  void probe();

  const HostRecord record;

 private:
  Result<std::shared_ptr<Peer>> peer_unless_down();

  const PeerOptions options_;
  const HostHealth health_;
  std::atomic<std::uint64_t> failed_ns_{0};
  std::atomic<std::uint64_t> awaited_check_{0};  // It is the count with all flags set.
  std::mutex mutex_;
  std::shared_ptr<Peer> peer_;
  bool is_retired_ = false;
};

}  // namespace npukit::store
