#include "store/agent/readiness.h"

#include "store/agent/peer_checker.h"
#include "store/cache/draining.h"
#include "store/tiers/pool/agent_link.h"
#include "store/tiers/remote/directory/diagnosis.h"

namespace npukit::store {
namespace {

using directory::Diagnosis;
using directory::Trouble;

std::string_view cause_of(Trouble trouble) {
  switch (trouble) {
    case Trouble::Login:
    case Trouble::NoSecret:
      return "secret";
    case Trouble::Tls:
      return "tls";
    case Trouble::Settings:
      return "settings";
    case Trouble::Listening:
      return "address";
    default:
      return "directory";
  }
}

ReadinessCheck check_shards(bool is_in_touch, const std::string& problem) {
  const Diagnosis& found = directory::diagnosis_of(problem);
  const bool is_down = found.trouble == Trouble::NoAnswer;
  return {
      "shard", is_in_touch && !problem.empty(),
      fmt::format("one shard's keys are misses, since {}", is_down ? "it is down" : found.problem),
      is_down ? "Start it, or have another node take its slots." : found.remedy, problem};
}

}  // namespace

std::vector<ReadinessCheck> check_readiness(const Pool& pool, const AgentConfig& config,
                                            const AgentStatus& agent) {
  const ControlBlock& control = pool.control;
  const HostPhase phase = host_phase(pool);
  const bool needs_agent = control.agent.load() != 0 || control.has(ControlBlock::kInCluster);
  const bool runs = agent.running && has_heartbeat(control.agent_seen_ns, 0);
  const bool has_cluster = runs && agent.directory != DirectoryState::None;
  const bool is_cut_off =
      has_cluster && (agent.directory != DirectoryState::Up || !agent.problem.empty());
  const bool is_in_touch = has_cluster && !is_cut_off;
  const Diagnosis& found = directory::diagnosis_of(agent.problem);
  const auto cut_off_by = [&](const char* cause) -> ReadinessCheck {
    return {cause, is_cut_off && cause == cause_of(found.trouble), found.problem, found.remedy,
            agent.problem};
  };
  const auto stands = [&, now = static_cast<Standing>(control.standing.load())](Standing standing) {
    return is_in_touch && now == standing;
  };
  const auto disk_is = [&](DiskState state) { return runs && agent.stats.disk_state == state; };
  constexpr const char* kShareSecret = "Give every host the same secret and TLS settings.";
  constexpr const char* kMendAddress = "Check --listen, --advertise and the firewall.";
  constexpr const char* kMendDisk = "The agent's log names the folder and the error.";

  return {
      {"agent", needs_agent && !agent.running, "the pool's agent does not run",
       "Start `npukit serve`."},
      {"agent", agent.running && !runs, "the pool's agent runs, but does not respond",
       "Unless it is still starting, it is frozen or starved of CPU: resume or restart it."},
      cut_off_by("directory"),
      cut_off_by("secret"),
      cut_off_by("tls"),
      cut_off_by("settings"),
      cut_off_by("address"),
      check_shards(is_in_touch, config.shard_problem),
      {"directory_full", is_in_touch && !config.full_problem.empty(),
       "the directory is full, so other hosts miss this one's new keys",
       "Raise its maxmemory, or add shards.", config.full_problem},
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
