#include "store/agent/agent.h"

#include "base/log.h"
#include "store/agent/repeat.h"
#include "store/agent/status.h"
#include "store/core/net/address.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/maintenance.h"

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

void warn_unless(const Status& status) {
  if (!status) log(LogLevel::Warning, "{}", status.error().message);
}

Status clear(Backend& backend) { return backend.act(Action::Clear, {}).front(); }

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
                             ControlBlock::kPeers));
  control_.directory_seen_ns.store(0);
  // Other hosts may still have copies, so removals must fail until the directory answers.
  if (settings_.directory && control_.has(ControlBlock::kHadPeers))
    control_.flags.fetch_or(ControlBlock::kPeers);
  if (!settings_.directory && !options.standby && control_.has(ControlBlock::kHadPeers)) {
    log(LogLevel::Warning,
        "pool '{}' was part of a cluster, and this agent has none: without --cluster, it shares "
        "no keys with other hosts",
        cache_.pool.attachment->name());
  }
  control_.settled.store(0);
  if (!options.standby) cache_.pool.metrics.switch_on();
  if (settings_.directory) changes_.subscribe(std::bind_front(&CopyTable::apply, &copies_));
  if (!options.disk.empty()) NPUKIT_TRY(open_disk());

  const std::uint64_t pool_id = cache_.pool.attachment->pool_id();
  NPUKIT_ASSIGN(
      client_server_,
      Server::start({.address = "unix:" + agent_socket_path(pool_id), .pool_id = pool_id}, *this));
  AgentConfig config{
      .name = options.name,
      .security = settings_.security,
      .ucx = options.ucx,
      .streams = options.streams,
      .lookup_timeout_ms = static_cast<std::uint64_t>(options.lookup_timeout.count()),
      .disk_folder = disk_folder_,
      .directory_url = settings_.directory ? settings_.directory->shown() : ""};
  if (settings_.directory && !settings_.follows_directory()) {
    NPUKIT_TRY(listen_for_peers({}));
    config.address = peer_server_->address();
  }
  NPUKIT_TRY(write_agent_config(control_, config));
  control_.agent_seen_ns.store(now_ns());
  if (disk_) control_.flags.fetch_or(ControlBlock::kDisk | ControlBlock::kMetricsOn);

  if (settings_.directory) {
    cluster_member_ = std::make_unique<ClusterMember>(
        cache_, settings_, std::move(config),
        ClusterMember::Callbacks{std::bind_front(&Agent::join, this),
                                 std::bind_front(&Agent::enter_epoch, this)});
    member_ = cluster_member_.get();
    background_tasks_.push_back(
        repeat("npukit-probe", kProbePause, [this] { cluster_member_->probe_down_hosts(); }));
  }
  background_tasks_.push_back(repeat("npukit-stats", kStatsInterval, [this] { update_stats(); }));
  if (disk_) {
    background_tasks_.push_back(
        repeat("npukit-removals", kStatsInterval, [this] { warn_unless(apply_tombstones()); }));
  }
  return {};
}

// Whichever of the pool and the folder missed a clearing of the cluster catches up.
Status Agent::open_disk() {
  const auto changed = [this](const Digest& key, std::optional<std::uint64_t> size) {
    const Event event{key, {.size = size.value_or(0), .tier = TierKind::Disk}, size.has_value()};
    changes_.publish({&event, 1});
  };
  // The pool is watched only once the disk is open.
  changes_.subscribe([this](std::span<const Event> events) {
    for (const Event& event : events) {
      if (!event.key.empty()) disk_->stored(event.key, event.copy.size, event.copy.serial);
    }
  });
  const DiskOptions options{.folder = settings_.options.disk,
                            .bytes = settings_.options.disk_size,
                            .changed = changed,
                            .keys_in_memory = [this] { return list_keys(cache_.pool, ""); }};
  NPUKIT_ASSIGN(disk_, DiskBackend::open(options, memory_));
  disk_folder_ = settings_.options.disk;
  control_.flags.fetch_or(ControlBlock::kHadDisk);
  tombstones_.emplace(control_, *disk_, disk_folder_);
  NPUKIT_TRY(tombstones_->apply_from_folder());
  NPUKIT_TRY(tombstones_->apply());
  const std::uint64_t pool_epoch = control_.epoch.load();
  const std::uint64_t disk_epoch = disk_->epoch();
  if (disk_epoch != 0 && disk_epoch < pool_epoch) NPUKIT_TRY(disk_->forget_all());
  if (pool_epoch != 0 && pool_epoch < disk_epoch) NPUKIT_TRY(clear(memory_));
  if (pool_epoch != disk_epoch) NPUKIT_TRY(enter_epoch(std::max(pool_epoch, disk_epoch), false));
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
  NPUKIT_ASSIGN(peer_server_, Server::start(server, *this));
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
  NPUKIT_TRY(listen_for_peers(local_host));
  NPUKIT_TRY(watch_pool());
  if (!std::exchange(has_joined_, true)) copies_.report_to(&registrar);
  return peer_server_->address();
}

Status Agent::enter_epoch(std::uint64_t epoch, bool drop) {
  if (drop) {
    NPUKIT_TRY(clear(tiers()));
    changes_.catch_up();
  }
  if (disk_) NPUKIT_TRY(disk_->set_epoch(epoch));
  control_.epoch.store(epoch);
  return {};
}

Status Agent::apply_tombstones() { return tombstones_ ? tombstones_->apply() : Status{}; }

void Agent::publish_changes() {
  ClusterMember* const member = member_;
  if (!changes_.is_watching() || member == nullptr) return;
  changes_.catch_up();
  member->registrar().flush(Clock::now() + settings_.options.lookup_timeout);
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
  peer_server.reset();
  client_server_.reset();
  background_tasks_.clear();
  follower_ = {};
  copies_.report_to(nullptr);
  cluster_member_.reset();
  control_.flags.fetch_and(~(ControlBlock::kJoined | ControlBlock::kPeers));
  if (disk_ && changes_.is_watching()) {
    changes_.catch_up();
    warn_unless(apply_tombstones());
  }
  tombstones_.reset();
  disk_.reset();
  warn_unless(write_agent_config(control_, {.disk_folder = disk_folder_}));
  write_agent_stats(control_, {});
  control_.agent_seen_ns.store(0);
  control_.settled.store(0);
}

// An agent that was frozen must not serve, or restore, what was removed meanwhile.
std::vector<std::optional<CopyInfo>> Agent::describe(Keys keys) {
  return tombstones_ && tombstones_->are_due() ? memory_.describe(keys) : tiers().describe(keys);
}

std::vector<std::optional<Held>> Agent::hold(Keys keys, Purpose purpose) {
  return apply_tombstones() ? tiers().hold(keys, purpose) : memory_.hold(keys, purpose);
}

std::vector<Result<Incoming>> Agent::reserve(Keys keys, std::span<const std::uint64_t> sizes) {
  return tiers().reserve(keys, sizes);
}

std::vector<Status> Agent::commit(std::span<const Incoming> values) {
  std::vector<Status> results = tiers().commit(values);
  publish_changes();
  return results;
}

std::vector<Status> Agent::act(Action action, Keys keys) {
  ClusterMember* const member = control_.has(ControlBlock::kJoined) ? member_.load() : nullptr;
  if (action == Action::Refresh && member != nullptr) {
    return {member->registrar().refresh(Clock::now() + 30s)};
  }
  if (action == Action::Prefetch || action == Action::Evict) {
    if (const Status applied = apply_tombstones(); !applied) return {keys.size(), applied};
  }
  // The disk would mistake a late event for an evicted value for a newer value that it has missed.
  if (action == Action::Evict) changes_.catch_up();
  std::vector<Status> results = tiers().act(action, keys);
  if (action == Action::Clear && member != nullptr && results.front()) {
    return {member->clear_cluster()};
  }
  if (action == Action::Remove || action == Action::Evict || action == Action::Ping ||
      action == Action::ClearLocal) {
    publish_changes();
  }
  return results;
}

}  // namespace npukit::store
