#include "cli/store/cluster_report.h"
#include "cli/store/commands.h"

namespace npukit::cli {
namespace {

struct HostsArguments {
  std::string pool;
  NamespaceName space;
};

Result<ExitStatus> run_hosts(const HostsArguments& arguments, bool json) {
  NPUKIT_ASSIGN(Store store, join(arguments.pool));
  NPUKIT_ASSIGN(const auto hosts, store.hosts());
  NPUKIT_ASSIGN(const AgentStatus agent, store.agent_status());
  if (agent.directory == DirectoryState::Waiting) {
    print_warning(fmt::format("{} has not answered yet, so only this host is known{}",
                              agent.directory_url,
                              agent.problem.empty() ? "" : ": " + agent.problem));
  }
  if (!agent.absent_hosts.empty())
    print_warning(fmt::format("these hosts have left lately: {}", printable(agent.absent_hosts)));
  json ? print_json({{"pool", store.pool_name()},
                     {"directory", to_string(agent.directory)},
                     {"hosts", hosts_json(hosts)}})
       : print_table(host_rows(hosts));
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
