#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"
#include "cli/store/peer_state.h"
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/core/fan_out.h"

namespace npukit::cli {
namespace {

struct HostsArguments {
  std::string pool;
  NamespaceName space;
};

// Returns nothing if the host is simply up, or if this process could not try.
const char* ask_for_state(const store::Host& host) {
  const auto listing = host.connect_anew().and_then([](const auto& peer) {
    return peer->list({}, 0, store::Clock::now() + std::chrono::seconds{2});
  });
  if (listing) {
    if (listing->drain == store::DrainState::None) return nullptr;
    return listing->drain == store::DrainState::Draining ? "draining" : "drained";
  }
  return listing.error().code == ErrorCode::System ? nullptr : state_after(listing.error()).name;
}

HostStates ask_for_states(store::Cluster& cluster) {
  HostStates states;
  std::mutex mutex;
  const auto ask = [&](const std::shared_ptr<store::Host>& host) {
    const char* const state = ask_for_state(*host);
    const std::scoped_lock lock(mutex);
    if (state != nullptr) states[host->rank] = state;
  };
  const std::shared_ptr<const store::ClusterView> view = cluster.view();
  store::for_each_at_once(view->others, ask, store::kHostsAtOnce);
  return states;
}

Result<ExitStatus> run_hosts(const HostsArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const auto hosts, store.hosts());
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  if (agent.directory == DirectoryState::Waiting) {
    print_warning(fmt::format("this host has not joined {}, so it knows no other{}",
                              agent.directory_url,
                              agent.problem.empty() ? "" : ": " + agent.problem));
  }
  if (!agent.absent_hosts.empty())
    print_warning(fmt::format("these hosts have left lately: {}", printable(agent.absent_hosts)));
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(store));
  const HostStates states = ask_for_states(cache->cluster);
  json ? print_json({{"pool", store.pool_name()},
                     {"directory", to_string(agent.directory)},
                     {"hosts", hosts_json(hosts, states)}})
       : print_table(host_rows(hosts, states));
  return ExitStatus::Done;
}

}  // namespace

void add_hosts(Command store) {
  const auto arguments = std::make_shared<HostsArguments>();
  on_namespace(
      store.command("hosts", "List the hosts of a pool's cluster", "npukit store hosts --json"),
      *arguments, "Changes nothing: all namespaces have the same hosts")
      .runs(with(arguments, run_hosts));
}

}  // namespace npukit::cli
