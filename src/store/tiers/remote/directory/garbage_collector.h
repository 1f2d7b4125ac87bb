// This thread removes from the directory the records that were overridden or retracted, and those
// of dead incarnations. Nobody waits for it.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>

#include "store/tiers/remote/directory/connection.h"

namespace npukit::store::directory {

// It is thread-safe.
class GarbageCollector {
 public:
  GarbageCollector();

  void compact_later(std::span<const Digest> keys);
  // With `sweep`, it goes through all keys soon, and then forgets the hosts that had departed.
  void resume(const DirectoryServer& server, bool sweep);
  void pause();

 private:
  struct Sweep {
    std::vector<Incarnation> departed;
    std::string cursor = "0";
  };
  struct Rewrite {
    Digest key;
    std::string value;  // An empty value deletes the key.
  };

  void run(const std::stop_token& stop);
  Status continue_sweep();
  Status compact(std::span<const Digest> keys);
  Result<bool> try_to_compact(std::span<const Digest> keys);
  // `commands` gets an MGET, and is run.
  Result<std::vector<Rewrite>> inspect(Commands commands, std::span<const Digest> keys);
  Status check_liveness(std::span<const LocationRecord> records);

  std::mutex mutex_;
  std::condition_variable_any wake_;
  std::optional<DirectoryServer> server_;
  std::vector<Digest> dirty_;
  bool sweep_asked_ = false;
  bool dirty_overflowed_ = false;  // Only a sweep can find the dirty keys now.

  // Only the thread uses these.
  RedisConnection connection_;
  std::optional<Sweep> sweep_;
  std::unordered_map<Incarnation, bool> is_alive_;
  Deadline liveness_checked_at_;
  std::jthread thread_;
};

}  // namespace npukit::store::directory
