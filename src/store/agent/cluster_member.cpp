#include "store/agent/cluster_member.h"

#include "base/log.h"
#include "store/agent/status.h"
#include "store/core/fan_out.h"
#include "store/core/net/address.h"

namespace npukit::store {
namespace {

// The other agents notice a new host within this time.
constexpr std::chrono::milliseconds kTimeToBecomeKnown{250};
constexpr std::chrono::seconds kClearTimeout{30};

template <typename Run>
void for_each_at_once(std::span<const std::shared_ptr<Host>> hosts, Run run) {
  FanOut<Host> requests;
  for (const std::shared_ptr<Host>& host : hosts) requests.add(*host, 0);
  requests.run([&](Host& host, Indices) { run(host); });
}

}  // namespace

ClusterMember::ClusterMember(Cache& cache, const AgentSettings& settings, AgentConfig config,
                             Callbacks callbacks)
    : cache_(cache),
      control_(cache.pool.control),
      settings_(settings),
      callbacks_(std::move(callbacks)),
      config_(std::move(config)) {
  const std::uint64_t epoch = control_.epoch.load();
  const std::scoped_lock lock(mutex_);
  registrar_ = Registrar::start(
      {.directory = *settings.directory,
       .pool_id = cache.pool.attachment->pool_id(),
       .name = settings.options.name,
       .last_rank = control_.rank != 0 ? std::optional(control_.rank.load() - 1) : std::nullopt,
       .epoch = epoch},
      *this);
  reporting_to_ = registrar_.get();
}

ClusterMember::~ClusterMember() { registrar_.reset(); }

bool ClusterMember::has_settled() {
  const std::scoped_lock lock(mutex_);
  return Clock::now() >= settles_;
}

Result<std::string> ClusterMember::peer_address(const std::string& local_host) {
  std::unique_lock lock(mutex_);
  Registrar& registrar = *reporting_to_;
  lock.unlock();
  Result<std::string> bound = callbacks_.join(registrar, local_host);
  if (!bound) {
    report_problem(bound.error());
    return bound;
  }

  std::string address = settings_.advertised(*bound, local_host);
  lock.lock();
  if (net::is_loopback(address) && !net::is_loopback(net::join_address(local_host, "0"))) {
    log(LogLevel::Warning,
        "the directory is on the network, but other hosts cannot read from {}: use --listen",
        address);
  }
  config_.address = address;
  write_config();
  return address;
}

HostUsage ClusterMember::usage() { return own_usage(cache_); }

Status ClusterMember::enter_epoch(std::uint64_t epoch, bool drop) {
  if (drop) log(LogLevel::Info, "the cluster has been cleared, so this host drops its keys");
  return callbacks_.enter_epoch(epoch, drop);
}

void ClusterMember::view_changed(const DirectoryView& view) {
  const std::scoped_lock lock(mutex_);
  if (!control_.has(ControlBlock::kJoined) || !config_.problem.empty()) {
    log(LogLevel::Info, "registered as host {} in the directory at {}", view.rank,
        config_.directory_url);
  }
  if (!control_.has(ControlBlock::kJoined)) settles_ = Clock::now() + kTimeToBecomeKnown;
  config_.problem.clear();
  config_.directory = view.server;
  config_.others = view.others;
  write_config();
  control_.rank.store(view.rank + 1);
  control_.directory_seen_ns.store(now_ns());
  control_.flags.fetch_or(ControlBlock::kJoined | ControlBlock::kMetricsOn);
  constexpr std::uint32_t kWithOthers = ControlBlock::kPeers | ControlBlock::kHadPeers;
  view.others.empty() ? control_.flags.fetch_and(~kWithOthers)
                      : control_.flags.fetch_or(kWithOthers | ControlBlock::kEverHadPeers);
}

void ClusterMember::directory_answered() {
  if (!control_.has(ControlBlock::kJoined)) return;
  control_.directory_seen_ns.store(now_ns());
  const std::scoped_lock lock(mutex_);
  if (config_.problem.empty()) return;
  log(LogLevel::Info, "the directory at {} answers again", config_.directory_url);
  config_.problem.clear();
  write_config();
}

void ClusterMember::directory_lost(const Error& cause) {
  control_.directory_failed_ns.store(now_ns());
  report_problem(cause);
}

void ClusterMember::report_problem(const Error& problem) {
  const std::scoped_lock lock(mutex_);
  if (problem.message == config_.problem) return;
  // A worker's configuration always names a service, and on one host there need be none.
  const bool is_expected = settings_.options.standby && !control_.has(ControlBlock::kJoined) &&
                           problem.code == ErrorCode::Unreachable;
  log(is_expected ? LogLevel::Info : LogLevel::Warning,
      "pool '{}' works without its cluster for now: {}", cache_.pool.attachment->name(),
      problem.message);
  settles_ = std::min(settles_, Clock::now());
  config_.problem = problem.message;
  config_.problem_code = problem.code;
  write_config();
}

void ClusterMember::write_config() {
  if (const Status written = write_agent_config(control_, config_); !written) {
    log(LogLevel::Warning, "{}", written.error().message);
  }
}

Status ClusterMember::clear_cluster() {
  const std::shared_ptr<const ClusterView> before = cache_.cluster.view();
  if (!cache_.cluster.directory_is_up(TimeoutKind::Transfer))
    return cache_.cluster.directory_down();
  NPUKIT_TRY(registrar_->raise_epoch(Clock::now() + kClearTimeout));
  // In the first round the hosts drop their keys, and in the second they see one another again. One
  // that does not answer is hidden by its old epoch until it has dropped its keys too.
  for (int round = 0; round < 2; ++round) {
    for_each_at_once(before->others, [](Host& host) { host.act(Action::Refresh); });
  }
  (void)registrar_->refresh(Clock::now() + std::chrono::seconds{1});  // Its next poll also does it.
  return {};
}

void ClusterMember::probe_down_hosts() {
  std::vector<std::shared_ptr<Host>> down = cache_.cluster.view()->others;
  std::erase_if(down, [](const std::shared_ptr<Host>& host) { return !host->is_down(); });
  for_each_at_once(down, std::mem_fn(&Host::probe));
}

}  // namespace npukit::store
