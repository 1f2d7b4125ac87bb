// Hot copies, drains and warm-ups all bring other hosts' values here through this class.
//
// No copy outlives its value's removal, whenever this host applies that:
//   before the copy begins  It is in the log then, and the source reads the log before it answers.
//   during the copy         It is noted here, and the copy is not committed.
//   afterwards              The copy has the time of the original's put, so the removal takes it.
#pragma once

#include <list>
#include <mutex>

#include "store/agent/fence.h"
#include "store/cache/cache.h"

namespace npukit::store {

// Two hosts' times for one put can differ by about this much.
inline constexpr WallTime kSamePutNs = 5'000'000;

// It is thread-safe. Keys are full keys.
class ValueCopier {
 public:
  // Says what becomes of a value here that was put before the other host's. A later one stays.
  enum class Older { Stays, IsReplaced };

  // `host` is this host with its disk, and `memory` is its pool alone.
  ValueCopier(Cache& cache, Backend& host, Backend& memory, const Fence& fence)
      : cache_(cache), pool_(cache.pool), host_(host), memory_(memory), fence_(fence) {}

  // It must come before the removals are applied.
  void note_removals(Removals removals);

  // Takes at most kMaxListedValues keys. One succeeds if this host has it afterwards, with its
  // retention, and is NotFound if the source's memory lacks it.
  Statuses copy(Host& source, Keys keys, Older older);
  Statuses copy(std::uint64_t pool_id, Keys keys, Older older);

  struct Original {
    std::shared_ptr<Host> host;  // It is null if no other host has the key.
    CopyInfo info;               // Its time is on this host's clock.
  };
  // Asks the directory for the latest put of each key.
  std::vector<Original> locate(Keys keys);
  // Leaves out the keys whose host is null.
  void copy(std::span<const Original> originals, Keys keys, Older older);

  // Has each host that holds one of the keys copy this host's value, if that is the later put.
  void send_to_holders(Keys keys, const std::stop_token& stop);

  [[nodiscard]] bool is_in_touch() const { return fence_.for_peers() == 0; }

 private:
  struct Transfer;

  Status run(Transfer& transfer, Host& source, Keys keys, Older older);
  Status open_namespace(Transfer& transfer, std::uint32_t value);
  void make_way(Transfer& transfer, Older older);
  void fetch(Transfer& transfer, Indices values);
  void commit(Transfer& transfer, Indices values, std::vector<Incoming> fetched);
  void retain(Transfer& transfer);

  Cache& cache_;
  Pool& pool_;
  Backend& host_;
  Backend& memory_;
  const Fence& fence_;

  std::mutex mutex_;  // A commit holds it too, so that no removal comes between it and its check.
  std::list<std::vector<Removal>> removals_;  // Each transfer has those since it began.
};

}  // namespace npukit::store
