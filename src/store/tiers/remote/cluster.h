#pragma once

#include <unordered_map>

#include "store/tiers/pool/pool.h"
#include "store/tiers/remote/directory/client.h"

namespace npukit::store {

// Holds the hosts of one version of the agent's config.
struct ClusterView {
  std::shared_ptr<const AgentConfig> config;
  std::vector<std::shared_ptr<Host>> others;
  std::unordered_map<Incarnation, std::shared_ptr<Host>> by_incarnation;
};

// Holds one client's connections to the directory and to the other hosts. It is thread-safe.
class Cluster {
 public:
  explicit Cluster(Pool& pool) : pool_(pool), control_(pool.control) {}

  // Once this is false, nothing asks for the view any more. So it also closes the connections to
  // the hosts that have left.
  [[nodiscard]] bool has_peers() {
    if (control_.has(ControlBlock::kPeers)) return true;
    if (knows_others_.load(std::memory_order_relaxed)) [[unlikely]] {
      std::ignore = view();
    }
    return false;
  }
  [[nodiscard]] bool directory_is_up(TimeoutKind timeout) const;
  [[nodiscard]] Failure directory_down() const;
  [[nodiscard]] std::shared_ptr<const ClusterView> view();

  // These three are Unreachable at once while the directory is down. If only some shards fail,
  // find() gives the others' records, and puts the failure in `complete`.
  Result<std::vector<KeyRecord>> find(std::span<const Digest> keys, TimeoutKind timeout,
                                      Deadline deadline, Status* complete = nullptr);
  Result<std::vector<HostRecord>> hosts();
  Result<std::vector<IdentityRecord>> identities();
  // This is for background work, which can wait for longer than a get. A failure gives no records.
  std::vector<KeyRecord> find_copies(Keys full_keys);

  // Returns when the directory knows what the pool holds now, or after a look-up's timeout. After
  // a timeout it does not wait again until the agent has heard from the directory.
  void wait_until_published();

 private:
  [[nodiscard]] std::shared_ptr<const ClusterView> make_view(
      std::shared_ptr<const AgentConfig> config) const;
  template <typename Ask>
  auto with_directory(Ask ask);

  Pool& pool_;
  ControlBlock& control_;
  // A directory that was too slow for a look-up is still tried by gets, which wait for longer.
  Counter slow_ns_{0};
  Counter failed_ns_{0};
  Counter publishing_slow_ns_{0};
  std::atomic<bool> knows_others_{false};

  std::mutex mutex_;
  std::shared_ptr<const ClusterView> view_;
  DirectoryServer server_;
  std::vector<std::unique_ptr<DirectoryClient>> idle_clients_;
};

}  // namespace npukit::store
