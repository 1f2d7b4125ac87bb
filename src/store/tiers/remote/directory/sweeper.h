// This thread deletes the records that no host will: those of dead incarnations, and those with
// another shard's stamp. Nobody waits for it.
#pragma once

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>

#include "store/tiers/remote/directory/location_record.h"
#include "store/tiers/remote/directory/shard_links.h"

namespace npukit::store::directory {

// It is thread-safe.
class Sweeper {
 public:
  Sweeper();

  // It goes through each shard that has new slots or a new stamp. With `has_departed`, it goes
  // through all, and then forgets the hosts that had departed.
  void resume(const DirectoryServer& server, std::shared_ptr<const ShardMap> map,
              bool has_departed);
  void pause();

 private:
  struct Order {
    DirectoryServer server;
    std::shared_ptr<const ShardMap> map;
    bool has_departed = false;

    bool operator==(const Order&) const = default;
  };
  struct Scan {
    Deadline start;
    std::string cursor = "0";
  };
  struct Found {
    Digest key;
    LocationRecord::Head head;
    std::string record;
  };

  void run(const std::stop_token& stop);
  void take_new_route(const Order& order, const std::stop_token& stop);
  Status step(const Order& order, const std::stop_token& stop);
  Status begin_sweep();
  Status continue_scan(ShardLinks::Link& link, Scan& scan);
  Result<std::vector<Found>> read_records(ShardLinks::Link& link, std::span<const Digest> keys);
  Status check_liveness(std::span<const Found> found);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<Order> order_;

  // Only the thread uses these.
  Order route_{.map = std::make_shared<ShardMap>()};
  RedisConnection home_;
  ShardLinks links_;
  std::map<std::uint64_t, Scan> scans_;  // These are unfinished, by their shard's stamp.
  Deadline sweep_at_ = Deadline::max();
  std::optional<std::vector<Incarnation>> departed_;  // They are forgotten when the scans end.
  std::unordered_map<Incarnation, bool> is_alive_;
  std::jthread thread_;
};

}  // namespace npukit::store::directory
