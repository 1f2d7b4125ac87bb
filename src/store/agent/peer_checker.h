// Finds out whether other hosts accept this one and can reach it. When two hosts cannot talk, it
// also decides whose fault that is, so that a broken host leaves the healthy ones ready.
#pragma once

#include <set>

#include "store/cache/cache.h"

namespace npukit::store {

struct PeerReport {
  const Host* host = nullptr;
  Status connected;    // Its codes are those of Peer::connect.
  Status called_back;  // It is NotFound if the host tried, and could not reach this one.

  [[nodiscard]] bool failed_with(ErrorCode code) const {
    return !connected && connected.error().code == code;
  }
};

// Connects to each host anew, and has it connect to this one, whose incarnation is `own`.
std::vector<PeerReport> check_peers(std::span<const std::shared_ptr<Host>> hosts, Incarnation own);

// The pool has these numbers.
enum class Standing : std::uint8_t {
  Unchecked,
  Good,
  Refused,
  Unreachable,
  LoopbackOnly,
  Isolated
};

struct Evidence {
  // These count the peers that were asked.
  int accepting = 0;
  int refusing = 0;
  int silent = 0;
  int reaching = 0;  // They could connect to this host.
  int not_reaching = 0;

  bool is_refused_by_older = false;  // That host was in the cluster before this one.
  bool was_ever_reached = false;     // So the address and the secret have worked with some host.
  bool is_loopback_only = false;
  bool reaches_itself = true;
};

Standing judge(const Evidence& evidence);

// It keeps the pool's `standing` up to date.
class PeerChecker {
 public:
  PeerChecker(Cache& cache, bool advertises_another_address)
      : cache_(cache), advertises_another_address_(advertises_another_address) {}

  // Only one thread calls it. It can take a few seconds.
  void check_if_due();
  // Any thread may call these.
  void reached_directory_from(const std::string& local_host);
  // Serves Action::CallBack. It connects only to an address that the directory lists, and calls
  // `refresh` if it does not know the host yet.
  Status call_back(std::string_view incarnation, const std::function<void()>& refresh);

 private:
  Standing check(const AgentConfig& config, std::span<const std::shared_ptr<Host>> hosts,
                 std::string& first_failure);

  Cache& cache_;
  const bool advertises_another_address_;
  std::atomic<bool> directory_is_remote_{false};
  std::atomic<bool> was_ever_reached_{false};
  std::set<std::uint64_t> older_pools_;
  std::vector<Incarnation> last_asked_;
  Standing last_found_ = Standing::Unchecked;
  Deadline next_check_;
};

}  // namespace npukit::store
