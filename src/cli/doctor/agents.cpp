// Whether this host's agents are ready. The report must name no host or address, so peers go by
// rank.
#include <map>

#include "cli/doctor/checks.h"
#include "cli/store/peer_state.h"
#include "store/access.h"
#include "store/agent/peer_checker.h"

namespace npukit::cli::doctor {
namespace {

PeerState state_of(const store::PeerReport& peer) {
  if (store::is_miss(peer.called_back)) {
    return {"one_way", "cannot reach this host's advertised address",
            "Check --listen and --advertise here, and the firewall between the hosts."};
  }
  return peer.connected ? PeerState{"ok"} : state_after(peer.connected.error());
}

Finding readiness_of(const AgentStatus& agent, const store::Pool& pool) {
  // A worker's settings always name a directory, and on one host there need be none.
  const bool may_work_alone = agent.directory == DirectoryState::Waiting &&
                              pool.control.standby_agent == pool.control.agent;
  const bool is_harmless = may_work_alone || pool.attachment->file().other_clients() == 0;
  Finding finding{"readiness"};
  Json causes = Json::array();
  for (const ReadinessCheck& check : agent.checks) {
    if (!check.fails) continue;
    causes.push_back(check.cause);
    finding.flag(check.remedy.empty() || is_harmless ? Verdict::Warning : Verdict::Problem,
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

// Joining would start a stale pool afresh, and would migrate an idle one of an older format.
bool can_join_unchanged(const PoolListing& pool) {
  if (pool.state != PoolState::Idle) return pool.state == PoolState::Active;
  const auto record = store::PoolFile::open(pool.name).and_then(&store::PoolFile::read);
  return record && record->version == store::kFormatVersion;
}

}  // namespace

std::vector<Store> join_pools(const std::string& name) {
  std::vector<Store> pools;
  for (const PoolListing& pool : list_pools().value_or(std::vector<PoolListing>())) {
    if (!can_join_unchanged(pool) || (!name.empty() && pool.name != name)) continue;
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
    const Finding readiness = readiness_of(*agent, (*cache)->pool);
    if (agent->running || readiness.verdict != Verdict::Ok) report(readiness);
    // Peers cannot call a frozen agent back, which is no fault of its address.
    if ((*cache)->pool.agent.is_up(store::TimeoutKind::Transfer) && agent->running &&
        (*cache)->cluster.has_peers())
      report(peers_of(*(*cache)->cluster.view()));
  }
}

}  // namespace npukit::cli::doctor
