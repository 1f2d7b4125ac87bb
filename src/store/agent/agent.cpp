#include "store/agent/agent.h"

#include "base/log.h"
#include "store/agent/repeat.h"
#include "store/cluster/status.h"
#include "store/maintenance.h"
#include "store/net/address.h"
#include "store/pool/writer.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;

// While changes keep coming the agent polls, which costs writers nothing. The first change after
// that rings its bell.
constexpr auto kPollPause = 1ms;
constexpr int kPollsBeforeDozing = 20;
constexpr auto kLongestDoze = 25ms;
constexpr auto kUpkeepPause = 50ms;
constexpr auto kProbePause = 200ms;

void warn_unless(const Status& status) {
  if (!status) log(LogLevel::Warning, "{}", status.error().message);
}

Status clear(Holder& holder) { return holder.act(Action::Clear, {}).front(); }

}  // namespace

Agent::Agent(Session& session, const AgentSettings& settings)
    : session_(session),
      board_(session.index.board),
      settings_(settings),
      memory_(session),
      disk_folder_(session.links.surroundings()->notice.disk_folder) {}

Result<std::unique_ptr<Agent>> Agent::start(Session& session, const AgentSettings& settings) {
  auto agent = std::make_unique<Agent>(session, settings);
  NPUKIT_TRY(agent->open());
  return agent;
}

Status Agent::open() {
  const AgentOptions& options = settings_.options;
  // The last agent may have been killed.
  board_.flags.fetch_and(~(Board::kWatched | Board::kDisk | Board::kJoined | Board::kPeers));
  board_.directory_seen_ns.store(0);
  // Other hosts may still have copies, so removals must fail until the directory answers.
  if (settings_.directory && board_.has(Board::kHadPeers)) board_.flags.fetch_or(Board::kPeers);
  if (!settings_.directory && !options.standby && board_.has(Board::kHadPeers)) {
    log(LogLevel::Warning,
        "pool '{}' was part of a cluster, and this agent has none: without --cluster, it shares "
        "no keys with other hosts",
        session_.attachment->name());
  }
  board_.settled.store(0);
  if (!options.standby) session_.meter.switch_on();
  if (!options.disk.empty()) NPUKIT_TRY(open_disk());

  const std::uint64_t pool_id = session_.attachment->pool_id();
  NPUKIT_ASSIGN(
      client_server_,
      Server::start({.address = "unix:" + agent_socket_path(pool_id), .pool_id = pool_id}, *this));
  Notice notice{.name = options.name,
                .security = settings_.security,
                .ucx = options.ucx,
                .streams = options.streams,
                .lookup_timeout_ms = static_cast<std::uint64_t>(options.lookup_timeout.count()),
                .disk_folder = disk_folder_,
                .directory_url = settings_.directory ? settings_.directory->shown() : ""};
  if (settings_.directory && !settings_.follows_directory()) {
    NPUKIT_TRY(listen_for_peers({}));
    notice.address = peer_server_->address();
  }
  NPUKIT_TRY(post_notice(board_, notice));
  board_.agent_seen_ns.store(now_ns());
  if (disk_) board_.flags.fetch_or(Board::kDisk | Board::kMetered);

  if (settings_.directory) {
    membership_ = std::make_unique<Membership>(
        session_, settings_, std::move(notice),
        Membership::Duties{std::bind_front(&Agent::join, this),
                           std::bind_front(&Agent::enter_epoch, this)});
    member_ = membership_.get();
    chores_.push_back(
        repeat("npukit-probe", kProbePause, [this] { membership_->probe_suspects(); }));
  }
  chores_.push_back(repeat("npukit-upkeep", kUpkeepPause, [this] { post_figures(); }));
  if (disk_) {
    chores_.push_back(
        repeat("npukit-forget", kUpkeepPause, [this] { warn_unless(apply_removals()); }));
  }
  return {};
}

// Whichever of the pool and the folder missed a clearing of the cluster catches up.
Status Agent::open_disk() {
  const auto changed = [this](const Digest& key, std::optional<std::uint64_t> size) {
    if (settings_.directory) catalogue_.disk_changed(key, size);
  };
  const DiskOptions options{.folder = settings_.options.disk,
                            .bytes = settings_.options.disk_size,
                            .changed = changed,
                            .keys_in_memory = [this] { return list_keys(session_, ""); }};
  NPUKIT_ASSIGN(disk_, DiskTier::open(options, memory_));
  disk_folder_ = settings_.options.disk;
  board_.flags.fetch_or(Board::kHadDisk);
  removals_.emplace(board_, *disk_, disk_folder_);
  NPUKIT_TRY(removals_->apply_from_folder());
  NPUKIT_TRY(removals_->apply());
  const std::uint64_t pool_epoch = board_.epoch.load();
  const std::uint64_t disk_epoch = disk_->epoch();
  if (disk_epoch != 0 && disk_epoch < pool_epoch) NPUKIT_TRY(disk_->forget_all());
  if (pool_epoch != 0 && pool_epoch < disk_epoch) NPUKIT_TRY(clear(memory_));
  if (pool_epoch != disk_epoch) NPUKIT_TRY(enter_epoch(std::max(pool_epoch, disk_epoch), false));
  return start_feed();
}

Status Agent::start_feed() {
  if (feed_) return {};
  // Under the lock, so that every change is either noted or over by the time of the first scan.
  NPUKIT_ASSIGN(const Writer writer, Writer::lock(*session_.attachment, session_.timeout));
  feed_ = std::make_unique<Feed>(session_.index, [this](std::span<Movement> movements) {
    if (settings_.directory) catalogue_.memory_changed(movements);
    for (Movement& value : movements) {
      if (disk_ && !value.key.empty())
        disk_->stored(std::move(value.key), value.size, value.serial);
    }
  });
  running_feed_ = feed_.get();
  follower_ = start_thread("npukit-feed", std::bind_front(&Agent::follow_changes, this));
  return {};
}

Status Agent::listen_for_peers(const std::string& local_host) {
  if (peer_server_) return {};
  const ServerOptions server = settings_.server(session_.attachment->pool_id(), local_host);
  NPUKIT_ASSIGN(peer_server_, Server::start(server, *this));
  const std::string address = peer_server_->address();
  if (!net::is_loopback(address) && server.security.secret.empty() &&
      server.security.tls.certificate.empty()) {
    log(LogLevel::Warning,
        "pool '{}' is open at {} with no secret and no TLS: whoever can connect can read its KV "
        "blocks, which reveal prompts. Set NPUKIT_SECRET_FILE on every host",
        session_.attachment->name(), address);
  }
  return {};
}

Result<std::string> Agent::join(Registrar& registrar, const std::string& local_host) {
  const std::scoped_lock lock(mutex_);
  if (is_stopping_) return fail(ErrorCode::Closed, "its agent is stopping");
  NPUKIT_TRY(listen_for_peers(local_host));
  NPUKIT_TRY(start_feed());
  if (!std::exchange(has_joined_, true)) catalogue_.report_to(&registrar);
  return peer_server_->address();
}

Status Agent::enter_epoch(std::uint64_t epoch, bool drop) {
  if (drop) {
    NPUKIT_TRY(clear(tiers()));
    if (Feed* const feed = running_feed_) feed->catch_up();
  }
  if (disk_) NPUKIT_TRY(disk_->set_epoch(epoch));
  board_.epoch.store(epoch);
  return {};
}

Status Agent::apply_removals() { return removals_ ? removals_->apply() : Status{}; }

void Agent::list_changes() {
  Feed* const feed = running_feed_;
  Membership* const member = member_;
  if (feed == nullptr || member == nullptr) return;
  feed->catch_up();
  member->registrar().flush(Deadline::clock::now() + settings_.options.lookup_timeout);
}

void Agent::follow_changes(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { board_.ring_bell(); });
  std::uint32_t answered = board_.bell.load() - 1;
  std::uint64_t position = 0;
  for (int idle_polls = 0; !stop.stop_requested();) {
    const std::uint32_t bell = board_.bell.load();
    const std::uint64_t reached = running_feed_.load()->catch_up();
    idle_polls = std::exchange(position, reached) == reached
                     ? std::min(idle_polls + 1, kPollsBeforeDozing)
                     : 0;
    Membership* const member = member_;
    if (std::exchange(answered, bell) != bell && member != nullptr) {
      // Those who wait give up by themselves, so this lets them go whatever came of it.
      member->registrar().flush(Deadline::clock::now() + settings_.options.lookup_timeout);
      board_.listed.store(static_cast<std::uint32_t>(reached), std::memory_order_release);
      futex_wake(board_.listed);
    }
    const bool dozes = idle_polls == kPollsBeforeDozing;
    board_.dozing.store(dozes ? 1 : 0);
    if (!dozes || board_.changes.end() == reached) {
      futex_wait(board_.bell, bell, dozes ? kLongestDoze : kPollPause);
    }
  }
}

void Agent::post_figures() {
  board_.agent_seen_ns.store(now_ns());
  const RegistrarStats listing = membership_ ? membership_->registrar().stats() : RegistrarStats{};
  const DiskStats disk = disk_ ? disk_->stats() : DiskStats{};
  // The lock is held for long only while the host is joining.
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return;
  const ServerStats served = peer_server_ ? peer_server_->stats() : ServerStats{};
  post_stats(board_, {.peers = session_.links.surroundings()->others.size(),
                      .connections = served.connections,
                      .refused_connections = served.refused,
                      .sent_bytes = served.sent_bytes,
                      .received_bytes = served.received_bytes,
                      .listed_keys = listing.listed_keys,
                      .pending_listings = listing.pending_changes,
                      .republications = listing.republications,
                      .disk_objects = disk.objects,
                      .disk_used_bytes = disk.used_bytes,
                      .disk_capacity_bytes = disk.capacity_bytes,
                      .disk_queued = disk.queued,
                      .disk_writes = disk.writes,
                      .disk_written_bytes = disk.written_bytes,
                      .disk_reads = disk.reads,
                      .disk_read_bytes = disk.read_bytes,
                      .disk_missed = disk.missed + (disk_ ? feed_->overlooked() : 0),
                      .disk_damaged = disk.damaged,
                      .disk_write_errors = disk.write_errors,
                      .disk_losses = disk.losses,
                      .disk_state = disk.state});
  board_.settled.store(!membership_ || membership_->has_settled() ? 1 : 0);
}

// Each part stops before anything that it calls.
Agent::~Agent() {
  board_.flags.fetch_and(~Board::kDisk);
  std::unique_ptr<Server> peer_server;
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
    peer_server = std::move(peer_server_);
  }
  peer_server.reset();
  client_server_.reset();
  chores_.clear();
  follower_ = {};
  catalogue_.report_to(nullptr);
  membership_.reset();
  board_.flags.fetch_and(~(Board::kJoined | Board::kPeers));
  if (disk_ && feed_) {
    feed_->catch_up();
    warn_unless(apply_removals());
  }
  feed_.reset();
  removals_.reset();
  disk_.reset();
  warn_unless(post_notice(board_, {.disk_folder = disk_folder_}));
  post_stats(board_, {});
  board_.agent_seen_ns.store(0);
  board_.settled.store(0);
}

// An agent that was frozen must not serve, or restore, what was removed meanwhile.
std::vector<std::optional<Listing>> Agent::describe(Keys keys) {
  return removals_ && removals_->are_due() ? memory_.describe(keys) : tiers().describe(keys);
}

std::vector<std::optional<Held>> Agent::hold(Keys keys, Purpose purpose) {
  return apply_removals() ? tiers().hold(keys, purpose) : memory_.hold(keys, purpose);
}

std::vector<Result<Incoming>> Agent::reserve(Keys keys, std::span<const std::uint64_t> sizes) {
  return tiers().reserve(keys, sizes);
}

std::vector<Status> Agent::commit(std::span<const Incoming> values) {
  std::vector<Status> results = tiers().commit(values);
  list_changes();
  return results;
}

std::vector<Status> Agent::act(Action action, Keys keys) {
  Membership* const member = board_.has(Board::kJoined) ? member_.load() : nullptr;
  if (action == Action::Refresh && member != nullptr) {
    return {member->registrar().refresh(Deadline::clock::now() + 30s)};
  }
  if (action == Action::Prefetch || action == Action::Evict) {
    if (const Status applied = apply_removals(); !applied) return {keys.size(), applied};
  }
  // The disk would take late word of an evicted value for a newer one that it has missed.
  if (Feed* const feed = running_feed_; feed != nullptr && action == Action::Evict)
    feed->catch_up();
  std::vector<Status> results = tiers().act(action, keys);
  if (action == Action::Clear && member != nullptr && results.front()) {
    return {member->clear_cluster()};
  }
  if (action == Action::Remove || action == Action::Evict || action == Action::Ping ||
      action == Action::ClearLocal) {
    list_changes();
  }
  return results;
}

}  // namespace npukit::store
