#include "store/agent/readiness.h"

#include "store/agent/peer_checker.h"
#include "store/cache/draining.h"
#include "store/tiers/pool/agent_link.h"

namespace npukit::store {

std::vector<ReadinessCheck> check_readiness(const Pool& pool, const AgentStatus& agent) {
  const ControlBlock& control = pool.control;
  const HostPhase phase = host_phase(pool);
  const bool needs_agent = control.agent.load() != 0 || control.has(ControlBlock::kInCluster);
  const bool runs = agent.running && has_heartbeat(control.agent_seen_ns, 0);
  const bool has_cluster = runs && agent.directory != DirectoryState::None;
  const bool is_cut_off =
      has_cluster && (agent.directory != DirectoryState::Up || !agent.problem.empty());
  const bool is_turned_away = is_cut_off && !agent.problem.empty() &&
                              (agent.problem_code == ErrorCode::PermissionDenied ||
                               agent.problem_code == ErrorCode::InvalidArgument);
  const auto stands = [&, now = static_cast<Standing>(control.standing.load())](Standing standing) {
    return has_cluster && !is_cut_off && now == standing;
  };
  const auto disk_is = [&](DiskState state) { return runs && agent.stats.disk_state == state; };
  constexpr const char* kShareSecret = "Give every host the same secret and TLS settings.";
  constexpr const char* kMendAddress = "Check --listen, --advertise and the firewall.";
  constexpr const char* kMendDisk = "The agent's log names the folder and the error.";

  return {
      {"agent", needs_agent && !runs, "the pool's agent does not run", "Start `npukit serve`."},
      {"directory", is_cut_off && !is_turned_away, "the directory cannot be used",
       "Start it, or check --cluster. `npukit store stats` gives the cause.", agent.problem},
      {"secret", is_turned_away, "this host's secret or password does not let it use the directory",
       "`npukit store stats` gives the cause.", agent.problem},
      {"secret", stands(Standing::Refused),
       "other hosts refuse this one, since its secret or its TLS files differ from theirs",
       kShareSecret},
      {"address", stands(Standing::Unreachable), "the advertised address cannot be reached",
       kMendAddress, agent.address},
      {"address", stands(Standing::LoopbackOnly),
       "the directory is on the network, but the advertised address is on loopback", kMendAddress,
       agent.address},
      {"address", stands(Standing::Isolated),
       "this host reaches no other, and none has reached its advertised address",
       "Check --listen, --advertise and the firewall, and that all hosts or none use TLS.",
       agent.address},
      {"disk", disk_is(DiskState::Failing), "writes to the disk fail", kMendDisk},
      {"disk", disk_is(DiskState::Missing), "the disk's folder has gone", kMendDisk},
      {"starting", stands(Standing::Unchecked), "the agent is still checking its peers"},
      {"warming_up", phase == HostPhase::WarmingUp, "the host is still warming up"},
      {"draining", phase == HostPhase::Draining, "the host is being drained"},
  };
}

}  // namespace npukit::store
