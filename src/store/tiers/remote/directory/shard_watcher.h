// This thread keeps the map of a Valkey or Redis Cluster: which master has each slot, whether it
// answers, and its stamp. A shard that is silent holds up this thread alone.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "store/tiers/remote/directory/master_resolver.h"
#include "store/tiers/remote/directory/shard_links.h"

namespace npukit::store::directory {

// It is thread-safe.
class ShardWatcher {
 public:
  // `seed` is a node that has taken its login, by numeric address.
  ShardWatcher(DirectoryAddress address, DirectoryServer seed);

  [[nodiscard]] const DirectoryServer& login() const { return seed_; }
  // It fails while no known node gives a map. Until the first attempt has ended, it waits.
  Result<std::shared_ptr<const ShardMap>> map(const std::stop_token& stop);
  // Says why the first shard of the last map that is down is so. It is empty if all slots are
  // served.
  std::string problem();
  // Returns when the oldest master that answers started.
  Deadline oldest_start();
  // A server has failed, so the map should be read again soon.
  void hurry();

 private:
  void run(DirectoryAddress address, const std::stop_token& stop);
  Result<ShardMap> read_slots_from_any(const std::stop_token& stop);
  Status ask_shards(ShardMap& map, MasterResolver& resolver, const std::stop_token& stop);

  const DirectoryServer seed_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<Result<std::shared_ptr<const ShardMap>>> outcome_;
  std::string problem_;
  Deadline oldest_start_ = Deadline::max();
  bool is_hurried_ = false;

  // Only the thread uses these.
  std::shared_ptr<const ShardMap> last_ = std::make_shared<ShardMap>();
  std::vector<Shard> replicas_;
  RedisConnection source_;  // Nodes hear of a change at different times, so it keeps to one.
  ShardLinks links_;
  std::jthread thread_;
};

// Returns when the server started, up to a second late. `info` is its reply to INFO just now.
Deadline start_of(std::string_view info);

// Reads the reply to CLUSTER SLOTS. Hosts may still be names, and every shard is down.
Result<ShardMap> read_slots(RedisConnection& connection, std::vector<Shard>& replicas);

}  // namespace npukit::store::directory
