#pragma once

#include <atomic>
#include <mutex>

#include "store/core/cluster_records.h"
#include "store/core/transport/peer.h"

namespace npukit::store {

// A host is an agent as a client sees it, its own pool's included. It is thread-safe.
class Host : public Source {
 public:
  // `failure` is the word of shared memory where the pool's clients note that it did not answer.
  // The pool's own agent has a record with no incarnation.
  Host(HostRecord host_record, PeerOptions options, std::atomic<std::uint64_t>& failure)
      : Source(host_record.incarnation == 0, host_record.rank, host_record.pool_id),
        record(std::move(host_record)),
        options_(std::move(options)),
        failure_(failure) {}

  // Tells whether the own agent is down is told by its heartbeat instead.
  [[nodiscard]] bool is_down() const final {
    return !is_local && failure_.load(std::memory_order_relaxed) == record.incarnation;
  }

  // call(peer) gives `count` results. If the host proves unreachable, nobody waits for it again
  // until the agent has heard from it.
  template <typename Call>
  auto ask(std::size_t count, Call call) -> decltype(call(std::declval<Peer&>())) {
    using Results = decltype(call(std::declval<Peer&>()));
    const Result<std::shared_ptr<Peer>> connected = is_down() ? still_down() : peer();
    if (!connected) return Results(count, Failure(connected.error()));
    Results results = call(**connected);
    for (const auto& result : results) {
      if (result || !is_unreachable(result.error())) continue;
      mark_down(result.error());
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
  void mark_down(const Error& cause);
  // Marks it as up again if it answers.
  void probe();

  const HostRecord record;

 private:
  [[nodiscard]] Failure still_down() const;

  const PeerOptions options_;
  std::atomic<std::uint64_t>& failure_;
  std::mutex mutex_;
  std::shared_ptr<Peer> peer_;
  bool is_retired_ = false;
};

}  // namespace npukit::store
