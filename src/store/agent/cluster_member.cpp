#include "store/agent/cluster_member.h"

#include <set>

#include "base/log.h"
#include "store/agent/cluster_state.h"
#include "store/agent/status.h"
#include "store/core/fan_out.h"
#include "store/core/net/address.h"
#include "store/tiers/pool/settings.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store {
namespace {

// The other agents notice a new host within this time.
constexpr std::chrono::milliseconds kTimeToBecomeKnown{250};
// The directory has this long to log a removal. The hosts have this long beyond a lease's time to
// confirm it, since one may have died.
constexpr std::chrono::seconds kRemovalTimeout{3};
constexpr std::chrono::milliseconds kFailoverPoll{250};
constexpr std::chrono::milliseconds kRemovalPoll{50};
constexpr std::chrono::milliseconds kHoldOff{2000};
constexpr std::chrono::milliseconds kHoldOffMargin{300};
constexpr std::chrono::minutes kHostMissedFor{10};

void pause(Duration time) {
  const Deadline end = Clock::now() + time;
  while (Clock::now() < end) std::this_thread::sleep_for(Clock::time_to_block(end));
}

}  // namespace

ClusterMember::ClusterMember(Cache& cache, const AgentSettings& settings, AgentConfig config,
                             Fence& fence, WallTime foreign_until, Callbacks callbacks)
    : cache_(cache),
      control_(cache.pool.control),
      settings_(settings),
      fence_(fence),
      foreign_until_(foreign_until),
      callbacks_(std::move(callbacks)),
      config_(std::move(config)) {
  const ClusterState state = read_cluster_state(cache.pool);
  // A disk from another cluster stays closed as if that had a host to hear from.
  const bool is_foreign = state.cluster != 0 && state.cluster != cluster_id(settings.cluster_name);
  former_peers_ = state.peers.size() + (is_foreign ? 1 : 0);
  if (state.cluster != 0) control_.flags.fetch_or(ControlBlock::kInCluster);
  if (former_peers_ == 0) fence_.open_disk_until(Clock::now() + kHoldOff);
  const std::scoped_lock lock(mutex_);
  registrar_ = Registrar::start(
      {.directory = *settings.directory,
       .pool_id = cache.pool.attachment->pool_id(),
       .name = settings.options.name,
       .last_rank = control_.rank != 0 ? std::optional(control_.rank.load() - 1) : std::nullopt,
       .cluster_name = settings.cluster_name,
       .has_given_name = !settings.options.cluster_name.empty(),
       .state = state},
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
    report_problem({bound.error().code, "it cannot serve other hosts: " + bound.error().message});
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

Status ClusterMember::apply(Removals removals, WallTime clock_offset) {
  NPUKIT_TRY(callbacks_.remove(removals));
  for (const Removal& removal : removals) {
    if (removal.of == Removal::Of::Key) continue;
    for (NamespaceRecord& record : cache_.pool.index.namespaces.in_use()) {
      if (removal.of == Removal::Of::Namespace && record.id != removal.target.low) continue;
      // The host's clock is at most that far ahead, and other hosts' records may be dated as early.
      record.cluster_cleared_at =
          std::max<WallTime>(record.cluster_cleared_at, removal.time - clock_offset);
    }
  }
  return {};
}

Status ClusterMember::drop_older(WallTime time) {
  const Removal older = Removal::of_everything(time);
  return callbacks_.remove({&older, 1});
}

Status ClusterMember::drop_other_cluster() {
  log(LogLevel::Warning,
      "pool '{}' was in a cluster other than '{}', and drops its values from there",
      cache_.pool.attachment->name(), settings_.cluster_name);
  NPUKIT_TRY(drop_older(foreign_until_));
  return drop_settings(cache_.pool);
}

void ClusterMember::log_replaced() {
  for (NamespaceRecord& record : cache_.pool.index.namespaces.in_use())
    record.cluster_cleared_at = 0;
}

// A disk whose state is behind only applies some removals again.
void ClusterMember::save(const ClusterState& state) {
  write_cluster_state(cache_.pool, state);
  control_.flags.fetch_or(ControlBlock::kInCluster);
  former_peers_ = state.peers.size();
  if (!state.peers.empty()) fence_.open_disk_until({});
  if (const Status saved = callbacks_.save(state); !saved)
    log(LogLevel::Info, "{}", saved.error().message);
}

void ClusterMember::in_sync(const SyncStatus& status) {
  cache_.pool.index.agent_records.synced_at = status.synced_at;
  control_.clock_offset = status.clock_offset;
  fence_.follow(status);
}

std::vector<NamespaceSettings> ClusterMember::settings() { return list_settings(cache_.pool); }

std::vector<IdentityRecord> ClusterMember::identities() {
  return list_identities(cache_.pool).value_or(std::vector<IdentityRecord>());
}

void ClusterMember::merge(const NamespaceSettings& settings) {
  if (const Status merged = merge_settings(cache_.pool, settings); !merged) {
    log(LogLevel::Warning, "the settings of namespace '{}' do not apply on this host: {}",
        settings.name, merged.error().message);
  }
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
  config_.shards = view.shards;
  config_.incarnation = view.incarnation;
  if (view.others.size() < config_.others.size()) {
    if (now() >= config_.misses_a_host_until) fullest_ = config_.others;
    config_.misses_a_host_until = now() + to_ns(kHostMissedFor);
  } else if (view.others.size() >= fullest_.size()) {
    config_.misses_a_host_until = 0;
  }
  config_.absent_hosts.clear();
  for (const HostRecord& host : fullest_) {
    if (std::ranges::find(view.others, host.name, &HostRecord::name) == view.others.end())
      config_.absent_hosts += (config_.absent_hosts.empty() ? "" : ", ") + host.name;
  }
  config_.others = view.others;
  write_config();
  control_.rank.store(view.rank + 1);
  control_.directory_seen_ns.store(now_ns());
  control_.flags.fetch_or(ControlBlock::kJoined | ControlBlock::kMetricsOn);
  view.others.empty() ? control_.flags.fetch_and(~ControlBlock::kPeers)
                      : control_.flags.fetch_or(ControlBlock::kPeers | ControlBlock::kEverHadPeers);
}

void ClusterMember::directory_answered() {
  if (!control_.has(ControlBlock::kJoined)) return;
  control_.directory_seen_ns.store(now_ns());
  const std::scoped_lock lock(mutex_);
  const RegistrarStats stats = reporting_to_->stats();
  if (config_.problem.empty() && config_.shard_problem == stats.shard_problem &&
      config_.full_problem == stats.full_problem) {
    return;
  }
  if (!config_.problem.empty())
    log(LogLevel::Info, "the directory at {} answers again", config_.directory_url);
  config_.problem.clear();
  config_.shard_problem = stats.shard_problem;
  config_.full_problem = stats.full_problem;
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

// A failover of the home shard ends within a lease. It only delays a removal, since one can be
// logged twice.
Status ClusterMember::remove_everywhere(Removals removals) {
  const Deadline end = Clock::now() + directory::kLeaseOnShards;
  while (cache_.cluster.directory_is_up(TimeoutKind::Transfer)) {
    Status removed = log_and_wait(removals);
    const bool is_sharded = !cache_.pool.agent.config()->shards.shards.empty();
    if (removed || !is_sharded || is_stopping_ || Clock::now() >= end) return removed;
    pause(kFailoverPoll);
  }
  return cache_.cluster.directory_down();
}

// A host has applied them if it says so when it is asked to catch up, or if its record in the
// directory does. One whose lease has ended serves nobody until it has read the log.
Status ClusterMember::log_and_wait(Removals removals) {
  NPUKIT_ASSIGN(LogProgress progress, registrar_->log(removals, Clock::now() + kRemovalTimeout));
  const Deadline end = Clock::now() + progress.lease + kRemovalTimeout;
  const std::uint64_t joins = progress.joins;
  const LogPosition needed = progress.position;
  std::set<Incarnation> done;
  for (bool is_first = true;; is_first = false) {
    std::vector<std::shared_ptr<Host>> asked = cache_.cluster.view()->others;
    std::erase_if(asked, [&](const auto& host) { return done.contains(host->record.incarnation); });
    std::mutex mutex;
    for_each_at_once(asked, [&](const auto& host) {
      if (!host->act(Action::Refresh).front()) return;
      const std::scoped_lock lock(mutex);
      done.insert(host->record.incarnation);
    });
    const std::size_t hosts_before = progress.others.size();
    // A host may have caught up with a log that no longer has the removals.
    if (!is_first || !asked.empty()) {
      NPUKIT_ASSIGN(progress, registrar_->log({}, end + std::chrono::seconds{1}));
      if (progress.joins != joins) {
        return fail(ErrorCode::Unreachable, "the directory was lost during the removal");
      }
    }
    const auto behind = std::ranges::count_if(progress.others, [&](const auto& host) {
      return host.second < needed && !done.contains(host.first);
    });
    if (behind == 0 && !progress.expects_hosts && Clock::now() >= no_removals_until_.load()) {
      // The others must stop listing the keys of a host that has gone meanwhile.
      if (!is_first || progress.others.size() < hosts_before) refresh_all_hosts();
      return {};
    }
    if (Clock::now() >= end) {
      return fail(ErrorCode::Unreachable,
                  "{} of the cluster's hosts have not confirmed the removal, and are not gone",
                  behind);
    }
    if (is_stopping_) return fail(ErrorCode::Unreachable, "the agent stopped during the removal");
    pause(kRemovalPoll);
  }
}

void ClusterMember::refresh_all_hosts() {
  for_each_at_once(cache_.cluster.view()->others,
                   [](const auto& host) { host->act(Action::Refresh); });
}

// The time is set before the directory is looked at, and a removal does the two the other way
// round.
Status ClusterMember::hold_off_removals() {
  const auto is_up = [this] { return cache_.cluster.directory_is_up(TimeoutKind::Transfer); };
  if (!is_up()) no_removals_until_ = Clock::now() + kHoldOff;
  return is_up() ? fail(ErrorCode::Busy, "the host has its directory") : Status{};
}

void ClusterMember::keep_disk_open() {
  if (cache_.cluster.directory_is_up(TimeoutKind::Transfer)) return;
  const Deadline start = Clock::now();
  const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
  std::atomic<std::size_t> agreed = 0;
  for_each_at_once(view->others, [&](const auto& host) {
    if (host->act(Action::HoldOffRemovals).front()) ++agreed;
  });
  const auto peers = std::max<std::size_t>(view->others.size(), former_peers_);
  // Their word is for the future. Once the disk has been closed, they may have finished a removal.
  if (agreed < peers || (peers != 0 && fence_.for_own_disk() == kEndOfTime)) return;
  fence_.open_disk_until(start + kHoldOff - kHoldOffMargin);
}

void ClusterMember::probe_down_hosts() {
  std::vector<std::shared_ptr<Host>> down = cache_.cluster.view()->others;
  std::erase_if(down, [](const std::shared_ptr<Host>& host) { return !host->needs_probe(); });
  for_each_at_once(down, std::mem_fn(&Host::probe));
}

}  // namespace npukit::store
