// Whether this host's agents are ready. The report must name no host or address, so peers go by
// rank.
#include <map>

#include "base/environment.h"
#include "cli/doctor/checks.h"
#include "store/access.h"
#include "store/agent/peer_checker.h"

namespace npukit::cli::doctor {
namespace {

struct PeerState {
  const char* name;  // For programs.
  const char* problem = nullptr;
  const char* remedy = nullptr;

  bool operator<(const PeerState& other) const { return std::string_view(name) < other.name; }
};

PeerState state_of(const store::PeerReport& peer) {
  if (store::is_miss(peer.called_back)) {
    return {"one_way", "cannot reach this host's advertised address",
            "Check --listen and --advertise here, and the firewall between the hosts."};
  }
  if (peer.connected) return {"ok"};
  switch (peer.connected.error().code) {
    case ErrorCode::PermissionDenied:
      return {"refused", "another secret or other TLS files",
              "Give every host the same secret and TLS settings."};
    case ErrorCode::Incompatible:
      return {"other_version", "another version of npukit", "Upgrade all hosts together."};
    case ErrorCode::Busy:
      return {"full", "too many connections", "Raise that agent's limit on open files."};
    case ErrorCode::System:
      return {"not_tried", "this process could not try to connect",
              "Check that it can read the agent's TLS files, and its limit on open files."};
    default:
      return {"unreachable", "no answer at the advertised address",
              "Run `npukit doctor` there. `npukit store hosts` gives the names of the ranks."};
  }
}

Finding readiness_of(const AgentStatus& agent, const store::ControlBlock& control) {
  // A worker's settings always name a directory, and on one host there need be none.
  const bool may_work_alone =
      agent.directory == DirectoryState::Waiting && control.standby_agent == control.agent;
  Finding finding{"readiness"};
  Json causes = Json::array();
  for (const ReadinessCheck& check : agent.checks) {
    if (!check.fails) continue;
    causes.push_back(check.cause);
    finding.flag(check.remedy.empty() || may_work_alone ? Verdict::Warning : Verdict::Problem,
                 check.problem, check.remedy.empty() ? "Ask again later." : check.remedy);
  }
  if (causes.empty()) finding.summary = "the agent can do all that it was asked to";
  finding.details = {{"ready", causes.empty()}, {"causes", causes}};
  return finding;
}

// Another host's fault is no problem of this one's. If the fault is here, its readiness says so.
Finding peers_of(const store::ClusterView& view) {
  std::map<PeerState, std::string> ranks_by_fault;
  Json peers = Json::array();
  std::size_t good = 0;
  for (const store::PeerReport& peer : store::check_peers(view.others, view.config->incarnation)) {
    const PeerState state = state_of(peer);
    peers.push_back({{"rank", peer.host->rank}, {"state", state.name}});
    if (state.problem == nullptr) {
      ++good;
    } else {
      std::string& ranks = ranks_by_fault[state];
      ranks += fmt::format("{}{}", ranks.empty() ? "" : ", ", peer.host->rank);
    }
  }
  const std::string with = good == 0
                               ? "no other host"
                               : fmt::format("{} of {}", good, counted(peers.size(), "other host"));
  Finding finding{"peers", "this host works with " + with, {{"peers", peers}}};
  for (const auto& [state, ranks] : ranks_by_fault) {
    finding.flag(Verdict::Warning, fmt::format("rank {}: {}", ranks, state.problem), state.remedy);
  }
  return finding;
}

}  // namespace

std::vector<Store> join_active_pools() {
  const auto named = environment("NPUKIT_POOL");
  std::vector<Store> pools;
  for (const PoolListing& pool : list_pools().value_or(std::vector<PoolListing>())) {
    if (pool.state != PoolState::Active || pool.name != named.value_or(pool.name)) continue;
    auto client = Store::open(
        {.pool = pool.name, .create = false, .lend = 0, .space = std::string(kDefaultNamespace)});
    if (client) pools.push_back(std::move(*client));
  }
  return pools;
}

void check_agents(std::span<Store> pools, const Sink& report) {
  for (Store& pool : pools) {
    const Result<AgentStatus> agent = pool.agent_status();
    const Result<store::Cache*> cache = store::Access::cache(pool);
    if (!agent || !cache) continue;
    const Finding readiness = readiness_of(*agent, (*cache)->pool.control);
    if (agent->running || readiness.verdict != Verdict::Ok) report(readiness);
    // Peers cannot call a frozen agent back, which is no fault of its address.
    if ((*cache)->pool.agent.is_up(store::TimeoutKind::Transfer) && agent->running &&
        (*cache)->cluster.has_peers())
      report(peers_of(*(*cache)->cluster.view()));
  }
}

}  // namespace npukit::cli::doctor
