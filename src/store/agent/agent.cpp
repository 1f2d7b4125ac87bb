#include "store/agent/agent.h"

#include "base/log.h"
#include "store/agent/cluster_state.h"
#include "store/agent/repeat.h"
#include "store/agent/status.h"
#include "store/agent/warm_up.h"
#include "store/cache/draining.h"
#include "store/core/net/address.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/maintenance.h"
#include "store/tiers/pool/removing.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;

// While changes keep coming the agent polls, which costs writers nothing. Then it sleeps, and the
// next change wakes it.
constexpr auto kPollPause = 1ms;
constexpr int kPollsBeforeSleep = 20;
constexpr auto kMaxSleep = 25ms;
constexpr auto kStatsInterval = 50ms;
constexpr auto kProbePause = 200ms;
constexpr auto kRefreshTimeout = 2s;
// This many dead values leave the directory before a clear returns, and the rest in the background.
constexpr std::uint64_t kReclaimedAtOnce = 16384;
constexpr std::uint64_t kReclaimedPerTurn = 65536;
// A key must not be listed any more when its removal returns, so that waits longer than a put.
constexpr int kTimeoutsPerRemoval = 25;

Failure being_drained() { return fail(ErrorCode::Busy, "the host is being drained"); }

void warn_unless(const Status& status) {
  if (!status) log(LogLevel::Warning, "{}", status.error().message);
}

}  // namespace

Agent::Agent(Cache& cache, const AgentSettings& settings)
    : cache_(cache),
      control_(cache.pool.control),
      settings_(settings),
      memory_(cache),
      changes_(cache.pool.index),
      disk_folder_(cache.pool.agent.config()->disk_folder) {}

Result<std::unique_ptr<Agent>> Agent::start(Cache& cache, const AgentSettings& settings) {
  auto agent = std::make_unique<Agent>(cache, settings);
  NPUKIT_TRY(agent->open());
  return agent;
}

Status Agent::open() {
  const AgentOptions& options = settings_.options;
  // The last agent may have been killed.
  control_.flags.fetch_and(~(ControlBlock::kWatched | ControlBlock::kDisk | ControlBlock::kJoined |
                             ControlBlock::kPeers | ControlBlock::kRestores));
  control_.directory_seen_ns.store(0);
  control_.standing.store(static_cast<std::uint32_t>(Standing::Unchecked));
  if (!settings_.directory && !options.standby &&
      (control_.flags.fetch_and(~ControlBlock::kInCluster) & ControlBlock::kInCluster) != 0) {
    log(LogLevel::Warning,
        "pool '{}' was part of a cluster, and this agent has none: without --cluster, it shares "
        "no keys with other hosts",
        cache_.pool.attachment->name());
  }
  control_.settled.store(0);
  control_.placement.hot_reads = options.hot_reads;
  control_.placement.is_warming_up = options.warm_up != 0 ? 1 : 0;
  control_.placement.drained_ns = 0;
  if (!options.standby) cache_.pool.metrics.switch_on();
  if (settings_.directory) {
    changes_.subscribe(std::bind_front(&CopyTable::apply, &copies_));
    changes_.subscribe(std::bind_front(&CopiedValues::apply, &copied_));
  }
  // A pool that has never been in a cluster has nothing from the one that its disk was in.
  const WallTime foreign_until = read_cluster_state(cache_.pool).cluster != 0
                                     ? cache_.pool.clock.tick()
                                     : cache_.pool.index.namespaces.created_at - 1;
  if (settings_.directory) fence_.raise();
  if (!options.disk.empty()) NPUKIT_TRY(open_disk());

  const std::uint64_t pool_id = cache_.pool.attachment->pool_id();
  NPUKIT_ASSIGN(client_server_,
                Server::start({.address = "unix:" + agent_socket_path(pool_id), .pool_id = pool_id},
                              for_clients_));
  AgentConfig config{
      .name = options.name,
      .security = settings_.security,
      .ucx = options.ucx,
      .streams = options.streams,
      .lookup_timeout_ms = static_cast<std::uint64_t>(options.lookup_timeout.count()),
      .disk_folder = disk_folder_,
      .directory_url = settings_.directory ? settings_.directory->shown() : "",
      .cluster_name = settings_.cluster_name};
  if (settings_.directory && !settings_.follows_directory()) {
    NPUKIT_TRY(listen_for_peers({}));
    config.address = peer_server_->address();
  }
  NPUKIT_TRY(write_agent_config(control_, config));
  control_.agent_seen_ns.store(now_ns());
  if (disk_) control_.flags.fetch_or(ControlBlock::kDisk | ControlBlock::kMetricsOn);

  if (settings_.directory) join_cluster(std::move(config), foreign_until);
  background_tasks_.push_back(repeat("npukit-stats", kStatsInterval, [this] { update_stats(); }));
  background_tasks_.push_back(repeat("npukit-tidy", kStatsInterval, [this] { tidy(); }));
  return {};
}

void Agent::join_cluster(AgentConfig config, WallTime foreign_until) {
  const auto remove = [this](Removals removals) -> Status {
    for (const Status& status : remove_here(removals)) {
      if (!is_miss(status)) NPUKIT_TRY(status);
    }
    return {};
  };
  const auto save = [this](const ClusterState& state) {
    return disk_keeper_ ? disk_keeper_->save(state) : Status{};
  };
  cluster_member_ = std::make_unique<ClusterMember>(
      cache_, settings_, std::move(config), fence_, foreign_until,
      ClusterMember::Callbacks{std::bind_front(&Agent::join, this), remove, save});
  member_ = cluster_member_.get();
  background_tasks_.push_back(repeat("npukit-probe", kProbePause, [this] {
    cluster_member_->probe_down_hosts();
    if (disk_) cluster_member_->keep_disk_open();
  }));
  background_tasks_.push_back(
      repeat("npukit-ready", kProbePause, [this] { peer_checker_.check_if_due(); }));
  background_tasks_.push_back(
      start_thread("npukit-copies", std::bind_front(&Agent::keep_copies, this)));
  background_tasks_.push_back(
      start_thread("npukit-replaced", std::bind_front(&Agent::update_others_copies, this)));
}

void Agent::keep_copies(const std::stop_token& stop) {
  HotCopies copies(cache_.pool, *this, copier_);
  if (const std::uint64_t bytes = settings_.options.warm_up; bytes != 0)
    warm_up(cache_, copier_, copies, bytes, stop);
  control_.placement.is_warming_up = 0;
  copies.run(stop);
}

void Agent::update_others_copies(const std::stop_token& stop) {
  while (true) {
    const std::vector<std::string> keys = copied_.next_replaced(stop);
    if (keys.empty()) return;
    copier_.send_to_holders(std::vector<std::string_view>(keys.begin(), keys.end()), stop);
  }
}

Status Agent::open_disk() {
  const auto changed = [this](const Digest& key, const std::optional<CopyInfo>& copy) {
    const Event event{key, copy.value_or(CopyInfo{.tier = TierKind::Disk}), copy.has_value()};
    changes_.publish({&event, 1});
  };
  // The pool is watched only once the disk is open.
  changes_.subscribe([this](std::span<const Event> events) {
    for (const Event& event : events) {
      if (!event.key.empty()) disk_->stored(event.key, event.copy);
    }
  });
  // A pool's clock may stand ahead of the wall clock, which only a tick finds out.
  cache_.pool.clock.tick();
  const DiskOptions options{.folder = settings_.options.disk,
                            .bytes = settings_.options.disk_size,
                            .changed = changed,
                            .keys_in_memory = [this] { return list_full_keys(cache_.pool); },
                            .now = [this] { return cache_.pool.clock.now(); }};
  control_.flags.fetch_or(ControlBlock::kRestores);
  NPUKIT_ASSIGN(disk_, DiskBackend::open(options, memory_));
  disk_folder_ = settings_.options.disk;
  // From here on, removals leave their tombstones in this folder.
  NPUKIT_TRY(write_agent_config(control_, {.disk_folder = disk_folder_}));
  control_.flags.fetch_or(ControlBlock::kHadDisk);
  disk_keeper_.emplace(cache_.pool, *disk_, disk_folder_);
  NPUKIT_TRY(disk_keeper_->attach(settings_.directory ? cluster_id(settings_.cluster_name) : 0));
  return watch_pool();
}

Status Agent::watch_pool() {
  if (changes_.is_watching()) return {};
  // Under the lock, every change is either recorded or complete by the time of the first scan.
  NPUKIT_ASSIGN(const IndexWriter writer,
                IndexWriter::lock(*cache_.pool.attachment, cache_.pool.timeout));
  changes_.watch_pool();
  follower_ = start_thread("npukit-changes", std::bind_front(&Agent::follow_changes, this));
  return {};
}

Status Agent::listen_for_peers(const std::string& local_host) {
  if (peer_server_) return {};
  const ServerOptions server = settings_.server(cache_.pool.attachment->pool_id(), local_host);
  NPUKIT_ASSIGN(peer_server_, Server::start(server, for_peers_));
  const std::string address = peer_server_->address();
  if (!net::is_loopback(address) && server.security.secret.empty() &&
      server.security.tls.certificate.empty()) {
    log(LogLevel::Warning,
        "pool '{}' is open at {} with no secret and no TLS: whoever can connect can read its KV "
        "blocks, which reveal prompts. Set NPUKIT_SECRET_FILE on every host",
        cache_.pool.attachment->name(), address);
  }
  return {};
}

Result<std::string> Agent::join(Registrar& registrar, const std::string& local_host) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return fail(ErrorCode::Closed, "its agent is stopping");
  peer_checker_.reached_directory_from(local_host);
  NPUKIT_TRY(listen_for_peers(local_host));
  NPUKIT_TRY(watch_pool());
  if (!std::exchange(has_joined_, true)) copies_.report_to(&registrar);
  return peer_server_->address();
}

void Agent::publish_changes(int timeouts) {
  ClusterMember* const member = member_;
  if (!changes_.is_watching() || member == nullptr) return;
  changes_.catch_up();
  member->registrar().flush(Clock::now() + timeouts * settings_.options.lookup_timeout);
}

void Agent::tidy() {
  // Without anyone to tell, dead values can wait for a put that needs their space.
  if (changes_.is_watching()) reclaim_dead_values(cache_.pool, kReclaimedPerTurn);
  if (!disk_) return;
  // The disk has had one turn to erase the values that those puts replace.
  control_.watched_until = std::max<WallTime>(
      control_.watched_until, std::exchange(watched_until_, changes_.watched_until()));
  warn_unless(disk_keeper_->catch_up());
  disk_->sweep();
  disk_keeper_->report_usage();
}

void Agent::follow_changes(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { control_.wake_agent(); });
  std::uint32_t answered = control_.wakeups.load() - 1;
  std::uint64_t position = 0;
  for (int idle_polls = 0; !stop.stop_requested();) {
    const std::uint32_t wakeups = control_.wakeups.load();
    const std::uint64_t reached = changes_.catch_up();
    idle_polls = std::exchange(position, reached) == reached
                     ? std::min(idle_polls + 1, kPollsBeforeSleep)
                     : 0;
    ClusterMember* const member = member_;
    if (std::exchange(answered, wakeups) != wakeups && member != nullptr) {
      // Waiters have their own timeout, so they are released whether or not the flush succeeded.
      member->registrar().flush(Clock::now() + settings_.options.lookup_timeout);
      control_.published.store(static_cast<std::uint32_t>(reached), std::memory_order_release);
      futex_wake(control_.published);
    }
    const bool sleeps = idle_polls == kPollsBeforeSleep;
    control_.agent_sleeps.store(sleeps ? 1 : 0);
    if (!sleeps || control_.changes.end() == reached) {
      futex_wait(control_.wakeups, wakeups, sleeps ? kMaxSleep : kPollPause);
    }
  }
}

void Agent::update_stats() {
  control_.agent_seen_ns.store(now_ns());
  const RegistrarStats directory =
      cluster_member_ ? cluster_member_->registrar().stats() : RegistrarStats{};
  const DiskStats disk = disk_ ? disk_->stats() : DiskStats{};
  // The lock is held for long only while the host is joining.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const ServerStats served = peer_server_ ? peer_server_->stats() : ServerStats{};
  write_agent_stats(control_, {.peers = cache_.cluster.view()->others.size(),
                               .connections = served.connections,
                               .refused_connections = served.refused,
                               .sent_bytes = served.sent_bytes,
                               .received_bytes = served.received_bytes,
                               .listed_keys = directory.listed_keys,
                               .pending_listings = directory.pending_changes,
                               .republications = directory.republications,
                               .disk_objects = disk.objects,
                               .disk_used_bytes = disk.used_bytes,
                               .disk_capacity_bytes = disk.capacity_bytes,
                               .disk_queued = disk.queued,
                               .disk_writes = disk.writes,
                               .disk_written_bytes = disk.written_bytes,
                               .disk_reads = disk.reads,
                               .disk_read_bytes = disk.read_bytes,
                               .disk_missed = disk.missed + (disk_ ? changes_.overlooked() : 0),
                               .disk_damaged = disk.damaged,
                               .disk_write_errors = disk.write_errors,
                               .disk_losses = disk.losses,
                               .disk_state = disk.state});
  control_.settled.store(!cluster_member_ || cluster_member_->has_settled() ? 1 : 0);
}

// Each part stops before anything that it calls.
Agent::~Agent() {
  control_.flags.fetch_and(~ControlBlock::kDisk);
  std::unique_ptr<Server> peer_server;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    peer_server = std::move(peer_server_);
  }
  if (ClusterMember* const member = member_) member->stop_waiting();
  peer_server.reset();
  client_server_.reset();
  background_tasks_.clear();
  follower_ = {};
  copies_.report_to(nullptr);
  cluster_member_.reset();
  control_.flags.fetch_and(~(ControlBlock::kJoined | ControlBlock::kPeers));
  if (disk_ && changes_.is_watching()) {
    changes_.catch_up();
    warn_unless(catch_up_disk());
  }
  disk_keeper_.reset();
  disk_.reset();
  control_.flags.fetch_and(~ControlBlock::kRestores);
  warn_unless(write_agent_config(control_, {.disk_folder = disk_folder_}));
  write_agent_stats(control_, {});
  control_.agent_seen_ns.store(0);
  control_.settled.store(0);
}

// An agent that was frozen must not serve, or restore, what was removed meanwhile.
std::vector<std::optional<CopyInfo>> Agent::describe(Keys keys) {
  const bool is_behind = disk_keeper_ && cache_.pool.index.agent_records.has_due_removals();
  return is_behind ? memory_.describe(keys) : tiers().describe(keys);
}

std::vector<std::optional<Held>> Agent::hold(Keys keys, Purpose purpose) {
  return catch_up_disk() ? tiers().hold(keys, purpose) : memory_.hold(keys, purpose);
}

std::vector<Result<Incoming>> Agent::reserve(Keys keys, std::span<const std::uint64_t> sizes) {
  if (drain_state(cache_.pool) == DrainState::Draining) return {keys.size(), being_drained()};
  return tiers().reserve(keys, sizes);
}

// A host names keys here just before it copies them.
Listing Agent::list(Keys keys, std::uint64_t page) {
  if (page >= kDiskPage) return disk_ && catch_up_disk() ? disk_->list(keys, page) : Listing{};
  Listing listing = memory_.list(keys, page);
  if (page != 0) return listing;
  changes_.catch_up();  // A later put must be noticed before its time is noted.
  for (const ListedValue& value : listing.values) copied_.add(Digest::of(value.key), value.put_at);
  return listing;
}

std::vector<Status> Agent::copy_from(std::uint64_t pool_id, Keys keys) {
  if (drain_state(cache_.pool) == DrainState::Draining) return {keys.size(), being_drained()};
  return copier_.copy(pool_id, keys, ValueCopier::Older::IsReplaced);
}

std::vector<Status> Agent::commit(std::span<const Incoming> values) {
  std::vector<Status> results = tiers().commit(values);
  publish_changes();
  return results;
}

Statuses Agent::remove_here(Removals removals) {
  copier_.note_removals(removals);
  for (const Removal& removal : removals)
    cache_.pool.index.agent_records.note_removal(removal.time);
  Statuses results = tiers().remove(removals, RemovalScope::ThisHost);
  if (changes_.is_watching()) reclaim_dead_values(cache_.pool, kReclaimedAtOnce);
  changes_.catch_up();
  if (disk_) disk_keeper_->report_usage();
  return results;
}

std::vector<Status> Agent::remove(Removals removals, RemovalScope scope) {
  Statuses results;
  if (scope != RemovalScope::Cluster) {
    results = remove_here(removals);
  } else if (ClusterMember* const member = member_) {
    results.assign(removals.size(), member->remove_everywhere(removals));
  } else {
    results.assign(removals.size(), fail(ErrorCode::Unreachable,
                                         "the pool is part of a cluster, and its agent is not"));
  }
  publish_changes(kTimeoutsPerRemoval);
  return results;
}

std::vector<Status> Agent::retain(Keys keys, std::chrono::milliseconds duration) {
  if (const Status applied = catch_up_disk(); !applied) return {keys.size(), applied};
  return tiers().retain(keys, duration);
}

Status Agent::refresh() {
  ClusterMember* const member = member_;
  if (member == nullptr) return fail(ErrorCode::Unreachable, "the host has no directory");
  NPUKIT_TRY(member->registrar().refresh(Clock::now() + kRefreshTimeout));
  publish_changes(kTimeoutsPerRemoval);
  return {};
}

Statuses Agent::call_back(Keys incarnations) {
  if (incarnations.size() != 1) {
    return {incarnations.size(), fail(ErrorCode::InvalidArgument, "a call back names one host")};
  }
  return {peer_checker_.call_back(incarnations.front(), [this] {
    ClusterMember* const member = member_;
    if (member != nullptr)
      std::ignore = member->registrar().refresh(Clock::now() + kRefreshTimeout);
  })};
}

std::vector<Status> Agent::act(Action action, Keys keys) {
  if (action == Action::CallBack) return call_back(keys);
  ClusterMember* const member = member_;
  if (action == Action::Refresh) {
    // Unreachable would make the caller skip this host, which may still serve its values.
    const Status refreshed = refresh();
    return {refreshed ? refreshed : fail(ErrorCode::Busy, "{}", refreshed.error().message)};
  }
  if (action == Action::Discard) {
    std::vector<Removal> removals;
    const WallTime now = cache_.pool.clock.tick();
    for (const std::string_view key : keys)
      removals.push_back(Removal::of_key(Digest::of(key), now));
    return remove(removals, RemovalScope::ThisHost);
  }
  if (action == Action::HoldOffRemovals && member != nullptr) return {member->hold_off_removals()};
  if (action != Action::Ping) {
    if (const Status applied = catch_up_disk(); !applied) {
      return {takes_keys(action) ? keys.size() : 1, applied};
    }
  }
  if (action == Action::ShareSettings && member != nullptr &&
      cache_.cluster.directory_is_up(TimeoutKind::Transfer) && refresh()) {
    member->refresh_all_hosts();
  }
  // The disk would mistake a late event for an evicted value for a newer value that it has missed.
  if (action == Action::Evict) changes_.catch_up();
  std::vector<Status> results = tiers().act(action, keys);
  if (action == Action::Evict && disk_) disk_keeper_->report_usage();
  if (action == Action::Evict || action == Action::Ping) publish_changes();
  return results;
}

}  // namespace npukit::store
