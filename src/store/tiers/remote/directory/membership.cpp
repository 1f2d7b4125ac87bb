#include "store/tiers/remote/directory/membership.h"

#include <bitset>

#include "base/random.h"
#include "base/text.h"
#include "store/tiers/remote/directory/shared_settings.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;
using Fault = RedisConnection::Fault;

constexpr auto kPoll = 100ms;
constexpr auto kRenewal = 450ms;  // That is every fifth poll.
constexpr auto kOverdue = 800ms;  // It counts from a neighbour's last renewal.
constexpr auto kFirstBackoff = 25ms;
constexpr auto kMaxBackoff = 400ms;
constexpr auto kForeignBackoff = 2s;  // Some other service has the port.
// The host stops relying on its lease this long before the server would end it.
constexpr auto kLeaseMargin = 300ms;
// A node of a cluster takes no writes for this long after its start.
constexpr auto kNodeStartUp = 2s;
// A round that fails takes about a second. One that ends this much later was held up here.
constexpr auto kMaxDelay = 2500ms;
constexpr auto kLeaveTimeout = 250ms;
constexpr int kAttempts = 32;

// It cuts between characters.
std::string shortened(std::string name) {
  std::size_t size = std::min(name.size(), kMaxNameBytes);
  while (size > 0 && (static_cast<unsigned char>(name[size]) & 0xc0U) == 0x80) --size;
  name.resize(size);
  return name;
}

bool looks_the_same(const HostRecord& a, const HostRecord& b) {
  return a.incarnation == b.incarnation && a.usage.capacity_bytes == b.usage.capacity_bytes;
}

// Hosts that collide all come at once, so each waits a random time.
void back_off(int attempt) {
  std::this_thread::sleep_for(std::chrono::microseconds(random_id() % (250U * (attempt + 1U))));
}

Failure too_busy() {
  return fail(ErrorCode::Busy, "other hosts keep changing the directory's list of hosts");
}

}  // namespace

Membership::Membership(const RegistrarOptions& options, RegistrarListener& listener,
                       Publisher& publisher, Sweeper& sweeper, const std::stop_token& stop)
    : listener_(listener),
      publisher_(publisher),
      sweeper_(sweeper),
      address_(options.directory),
      resolver_(options.directory, stop),
      stop_(stop),
      self_{{.pool_id = options.pool_id, .name = shortened(options.name)}},
      last_rank_(options.last_rank),
      given_name_(options.has_given_name ? std::optional(options.cluster_name) : std::nullopt),
      follower_(options, listener) {}

Status Membership::run_round(const RoundRequest& wanted) {
  own_failure_ = false;
  const auto check_for_pause = [this](Duration planned) {
    const Deadline now = Clock::now();
    if (now > std::exchange(last_seen_running_, now) + planned + kMaxDelay) follower_.note_pause();
  };
  check_for_pause(pause_);
  Status status = round(wanted);
  check_for_pause({});
  pause_ = kPoll;
  if (status) full_since_ = Deadline::max();
  if (status || stop_.stop_requested()) return status;

  sweep_if_full();
  if (watcher_) watcher_->hurry();
  if (use_other_shards()) return status;

  publisher_.pause();
  view_.reset();
  // One success does not reset the backoff, since the fault may come only with the first key.
  if (Clock::now() - std::exchange(failed_at_, Clock::now()) > 5s) backoff_ = {};
  backoff_ = std::clamp<Duration>(2 * backoff_, kFirstBackoff, kMaxBackoff);
  if (own_failure_) {
    pause_ = backoff_;
    return status;
  }
  const Error cause = diagnose(status.error());
  const bool is_lasting =
      cause.code == ErrorCode::Incompatible || cause.code == ErrorCode::InvalidArgument;
  pause_ = is_lasting ? kForeignBackoff : backoff_;
  connection_.close();
  resolver_.switch_sentinel();
  // A server that refuses may also hang up now and then, which says less.
  const Diagnosis& found = diagnosis_of(cause.message);
  if (found.trouble != Trouble::NoAnswer) answered_at_ = Clock::now();
  const bool is_news = &found != reported_ &&
                       (found.trouble != Trouble::NoAnswer || Clock::now() > answered_at_ + 5s);
  if (!std::exchange(in_outage_, true) || is_news) {
    reported_ = &found;
    listener_.directory_lost(cause);
  }
  return status;
}

// No removal can finish without a host that has a lease. So when it loses the home shard alone, it
// goes on with the hosts that it knows. Returns false if it cannot.
bool Membership::use_other_shards() {
  if (!watcher_ || !view_ || own_failure_ || Clock::now() + kHeartbeatTimeout >= usable_until_ ||
      !follow_shards()) {
    return false;
  }
  connection_.close();
  if (view_->shards.version != map_->version) {
    view_->shards = *map_;
    publisher_.resume(view_->server, map_, view_->incarnation);
    listener_.view_changed(*view_);
  }
  listener_.directory_answered();
  return true;
}

// A full server refuses leases, so every host departs, and none can join to sweep their records
// away. They take turns to do it from outside.
void Membership::sweep_if_full() {
  const Deadline now = Clock::now();
  full_since_ = connection_.fault() == Fault::Full ? std::min(full_since_, now) : Deadline::max();
  if (full_since_ > now - lease() - last_rank_.value_or(0) * 1s) return sweeper_.pause();
  sweeper_.resume(connection_.server(), map_, true);
}

Error Membership::diagnose(Error failure) const {
  if (failure.code == ErrorCode::InvalidArgument) return failure;
  const Fault fault = connection_.fault();
  // A host that has registered there knows that the server is a directory, whatever it does now.
  const bool is_unknown = self_.host_record.incarnation == 0;
  if (fault == Fault::Foreign || (fault == Fault::HungUp && is_unknown)) {
    if (address_.server.tls.is_on) return {ErrorCode::Incompatible, failure.message};
    return {
        ErrorCode::Incompatible,
        failure.message +
            ": what answers there is not a directory of npukit's. It may be another store's meta "
            "service, one of npukit's whose log says why it started no directory, or a server that "
            "wants rediss://"};
  }
  const bool is_turned_away = fault == Fault::NeedsLogin || fault == Fault::Certificate ||
                              (fault == Fault::Refusal && is_unknown);
  failure.code = is_turned_away ? ErrorCode::PermissionDenied : ErrorCode::Unreachable;
  return failure;
}

Status Membership::own(Status status) {
  own_failure_ = !status;
  return status;
}

Status Membership::round(const RoundRequest& wanted) {
  if (const auto failure = publisher_.take_failure()) {
    is_registered_ = false;
    if (!in_outage_) return Failure(*failure);
  }
  if (connection_.is_open() && resolver_.master_has_moved()) connection_.close();
  if (connection_.is_open() && watcher_) NPUKIT_TRY(follow_shards());
  const bool reconnect = !connection_.is_open();
  if (reconnect) NPUKIT_TRY(connect());
  bool stale = reconnect || wanted.read_members || !view_ || hides_a_member_;
  std::optional<Heartbeat> heartbeat;
  if (is_registered_) {
    NPUKIT_ASSIGN(heartbeat, poll());
    NPUKIT_ASSIGN(const bool changed, members_may_have_changed(*heartbeat));
    stale = stale || changed;
  }
  // The log is read after the host has joined, and the members after its removals are in the log.
  // So a host that a removal does not wait for has read it.
  const bool joins = !is_registered_;
  // A connection can outlast the time for which its server was a replica.
  if (joins && !reconnect) NPUKIT_TRY(connect());
  if (joins) NPUKIT_TRY(settle());
  if (!wanted.removals.empty()) NPUKIT_TRY(follower_.append(connection_, wanted.removals));
  if (joins || !wanted.removals.empty() || heartbeat->log_version != follower_.version()) {
    NPUKIT_TRY(follow_log(follower_.catch_up(connection_)));
  }
  if (stale && !joins) {
    NPUKIT_TRY(read());
    if (!is_registered_) return round({.read_members = true});
  }
  if (joins && !wanted.removals.empty()) NPUKIT_TRY(read());
  NPUKIT_TRY(follow_log(follower_.note_members(connection_, members_)));
  if (joins) identities_shared_until_ = 0;
  NPUKIT_TRY(share_settings(joins ||
                            std::exchange(shared_settings_version_, heartbeat->settings_version) !=
                                heartbeat->settings_version));

  const SyncStatus sync = follower_.status(lease_end_);
  usable_until_ = lease_end_;
  listener_.in_sync(sync);
  publisher_.follow(sync);
  removal_with_lease_ = follower_.state().last_removal.nonce;
  if (stale || joins || view_->shards.version != map_->version) {
    in_outage_ = false;
    publisher_.resume(connection_.server(), map_, self_.host_record.incarnation);
    report_view();
  }
  if (!members_.live.empty() && is_ours(members_.live.front())) {
    // After a failover of the shard that has the leases, those that return keep their records.
    const bool waits = watcher_ && follower_.expects_hosts();
    sweeper_.resume(connection_.server(), map_, !members_.departed.empty() && !waits);
  } else {
    sweeper_.pause();
  }
  listener_.directory_answered();
  return {};
}

// A host that cannot apply a removal lets its lease run out, so that it holds up no other.
Status Membership::follow_log(Status step) {
  if (!step && follower_.host_has_failed()) {
    is_registered_ = false;
    return own(std::move(step));
  }
  self_.host_id = follower_.state().host_id;
  if (const LogPosition position = follower_.state().applied.position;
      std::exchange(self_.position, position) != position) {
    renew_at_ = {};
  }
  return step;
}

Status Membership::share_settings(bool must) {
  const std::uint64_t version = listener_.settings_version();
  if (!must && version == own_settings_version_) return {};
  own_settings_version_ = version - 1;  // After a failure, the next round tries again.
  NPUKIT_TRY(exchange_settings(connection_, listener_,
                               listener_.now() - follower_.status({}).clock_offset));
  std::vector<IdentityRecord> identities = listener_.identities();
  std::erase_if(identities, [this](const IdentityRecord& identity) {
    return identity.recorded_at <= identities_shared_until_;
  });
  NPUKIT_TRY(write_identities(connection_, identities));
  for (const IdentityRecord& identity : identities) {
    identities_shared_until_ = std::max(identities_shared_until_, identity.recorded_at);
  }
  own_settings_version_ = version;
  return {};
}

LogProgress Membership::progress() const {
  const bool expects_hosts = follower_.expects_hosts() || Clock::now() < lost_leases_end_;
  LogProgress progress{joins_, self_.position, {}, expects_hosts, lease()};
  for (const Member& member : members_.live) {
    if (!is_ours(member))
      progress.others.emplace_back(member.host_record.incarnation, member.position);
  }
  return progress;
}

// Takes the latest map, and closes the connection if the home shard has changed.
Status Membership::follow_shards() {
  NPUKIT_ASSIGN(map_, watcher_->map(stop_));
  // The others may be replacing the home shard, and then a lease from the old one means nothing.
  const auto up = static_cast<std::size_t>(std::ranges::count_if(map_->shards, &Shard::is_up));
  if (2 * up <= map_->shards.size()) {
    return fail(ErrorCode::Unreachable,
                "only {} of the {} shards of the directory at {} answer: {}", up,
                map_->shards.size(), address_.shown(), shard_problem());
  }
  const Shard* const home = owner_of(*map_, kHomeSlot);
  if (home == nullptr || std::exchange(home_stamp_, home->stamp) != home->stamp ||
      server_of(*home, watcher_->login()) != connection_.server()) {
    connection_.close();
  }
  return {};
}

Status Membership::connect_to_home_shard() {
  NPUKIT_TRY(follow_shards());
  const Shard* const home = owner_of(*map_, kHomeSlot);
  if (home == nullptr) {
    return fail(ErrorCode::Unreachable, "no node of the directory at {} has slot {}",
                address_.shown(), kHomeSlot);
  }
  if (!home->is_up) return fail(ErrorCode::Unreachable, "{}", shard_problem());
  return connection_.open(server_of(*home, watcher_->login()), default_deadline(), stop_);
}

// It is empty if INFO is refused, as many ACLs leave it out.
Result<std::string> Membership::read_info() {
  NPUKIT_TRY(
      connection_.run({{"INFO"}}, default_deadline(), RedisConnection::Refusals::AreReplies));
  const Value& info = connection_.reply(0)[0];
  if (info.kind != Value::Kind::Refusal) return std::string(info.text);
  if (info.text.starts_with("NOAUTH")) return connection_.refused(info.text);
  return "";
}

// Hosts that this one has never seen may be using the other shards, under leases that a restart or
// a failover of the home shard has lost. A server does not say when it was promoted.
void Membership::note_lost_leases(std::string_view info) {
  if (follower_.has_lasting_lease()) return;
  const Deadline start = start_of(info);
  if (follower_.is_on_former_replica()) {
    lost_leases_end_ = Clock::now() + kLeaseOnShards;
  } else if (start - kNodeStartUp > watcher_->oldest_start()) {
    lost_leases_end_ = start + kLeaseOnShards;
  }
}

Status Membership::connect() {
  const auto is_sharded = [](std::string_view info) {
    return field_of(info, "cluster_enabled:") == "1";
  };
  std::string info;
  // The URL is needed only while no node of the last map answers.
  if (!watcher_ || !watcher_->map(stop_)) {
    NPUKIT_TRY(resolver_.connect(connection_));
    NPUKIT_ASSIGN(info, read_info());
    watcher_ =
        is_sharded(info) ? std::make_unique<ShardWatcher>(address_, connection_.server()) : nullptr;
    if (!watcher_ && map_->version != 0) map_ = std::make_shared<ShardMap>();
  }
  if (watcher_) {
    NPUKIT_TRY(connect_to_home_shard());
    NPUKIT_ASSIGN(info, read_info());
  }
  std::string identity(field_of(info, "run_id:").value_or(""));
  if (!info.empty()) follower_.note_server(info);
  if (!identity.empty()) identity += field_of(info, "master_replid:").value_or("");
  // A dump or a replica can have our lease, and yet lack our last records.
  if (identity.empty() || identity != server_identity_) {
    is_registered_ = false;
    if (watcher_) note_lost_leases(info);
  }
  server_identity_ = identity;
  renew_at_ = {};
  return {};
}

void Membership::note_lease(Deadline start) {
  lease_end_ = start + lease() - kLeaseMargin;
  if (watcher_) follower_.note_lasting_lease(lease_end_);
}

Result<Heartbeat> Membership::poll() {
  const auto& live = members_.live;
  const auto next = std::ranges::find_if(
      live, [&](const Member& member) { return member.host_record.rank > self_.host_record.rank; });
  const Member* const neighbour = live.size() < 2      ? nullptr
                                  : next == live.end() ? &live[0]
                                                       : &*next;

  const Deadline start = Clock::now();
  const bool renew = start >= renew_at_;
  if (renew) {
    renew_at_ = start + kRenewal;
    self_.host_record.usage = listener_.usage();
  }
  NPUKIT_ASSIGN(Heartbeat heartbeat,
                take_heartbeat(connection_, renew ? &self_ : nullptr, neighbour, lease()));
  if (!heartbeat.renewed) is_registered_ = false;
  if (renew && heartbeat.renewed) note_lease(start);
  return heartbeat;
}

// Each host watches only the next by rank. While that one is late, it reads the whole member list,
// and so does that host's watching too.
Result<bool> Membership::members_may_have_changed(const Heartbeat& heartbeat) {
  const Member* const as_read = members_.find(self_.host_record.incarnation);
  if (!heartbeat.renewed || as_read == nullptr) return true;
  if (!looks_the_same(as_read->host_record, self_.host_record)) {
    NPUKIT_TRY(announce_change(connection_));
    return true;
  }
  return heartbeat.version != members_.version || heartbeat.neighbours_lease < lease() - kOverdue;
}

// Takes steps until this host is registered, and has applied what it missed.
Status Membership::settle() {
  if (given_name_) NPUKIT_TRY(claim_cluster_name(connection_, *given_name_));
  if (local_host_ != connection_.local_host()) NPUKIT_TRY(learn_address());
  NPUKIT_TRY(follow_log(follower_.rejoin(connection_, lease())));
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    if (!is_registered_) NPUKIT_TRY(watch_members(connection_));
    const bool was_registered = is_registered_;
    NPUKIT_TRY(read());
    if (is_registered_) return {};
    if (was_registered) continue;
    NPUKIT_ASSIGN(is_registered_, join());
    if (!is_registered_) back_off(attempt);
  }
  return own(too_busy());
}

Status Membership::read() {
  NPUKIT_ASSIGN(MemberList members, read_members(connection_, default_deadline()));
  // The server does not announce an expired lease, so whoever sees one tells the rest.
  const bool someone_left = std::ranges::any_of(members_.live, [&](const Member& member) {
    return std::ranges::find(members.departed, member.host_record.incarnation) !=
           members.departed.end();
  });
  if (someone_left) NPUKIT_TRY(announce_change(connection_));
  members_ = std::move(members);
  if (members_.find(self_.host_record.incarnation) == nullptr) is_registered_ = false;
  return {};
}

Status Membership::learn_address() {
  std::string local_host = connection_.local_host();
  auto answer = listener_.peer_address(local_host);
  if (!answer) return own(Failure(answer.error()));
  std::string& address = *answer;
  if (address.size() > kMaxAddressBytes) {
    return fail(ErrorCode::InvalidArgument,
                "a host's address has at most {} bytes, and '{}' has {}", kMaxAddressBytes, address,
                address.size());
  }
  self_.host_record.address = std::move(address);
  local_host_ = std::move(local_host);
  return {};
}

bool Membership::is_ours(const Member& member) const {
  return member.host_record.incarnation == self_.host_record.incarnation ||
         (self_.host_record.pool_id != 0 &&
          member.host_record.pool_id == self_.host_record.pool_id);
}

Result<std::uint32_t> Membership::choose_rank() const {
  std::bitset<kMaxHosts> taken;
  for (const Member& member : members_.live) {
    if (is_ours(member)) return member.host_record.rank;
    taken.set(member.host_record.rank);
  }
  if (last_rank_ && *last_rank_ < kMaxHosts && !taken[*last_rank_]) return *last_rank_;
  for (std::uint32_t rank = 0; rank < kMaxHosts; ++rank) {
    if (!taken[rank]) return rank;
  }
  return fail(ErrorCode::NoSpace, "the cluster has {} hosts, which is the limit", kMaxHosts);
}

// A host starts afresh if a removal may have returned without it. Otherwise its old records would
// show the key again.
Result<bool> Membership::may_resume() {
  const bool is_behind = follower_.state().last_removal.nonce != removal_with_lease_;
  if (!watcher_ || (is_behind && !follower_.has_lasting_lease())) return false;
  NPUKIT_ASSIGN(const auto resumable, read_resumable(connection_));
  return std::ranges::count(resumable, self_.host_record.incarnation) > 0;
}

Result<bool> Membership::join() {
  NPUKIT_ASSIGN(const bool resumes, may_resume());
  const Incarnation incarnation = resumes ? self_.host_record.incarnation : random_id();
  std::vector<Incarnation> replaced;
  if (self_.host_record.incarnation != 0) replaced.push_back(self_.host_record.incarnation);
  for (const Member& member : members_.live) {
    if (is_ours(member)) replaced.push_back(member.host_record.incarnation);
  }
  std::erase(replaced, incarnation);
  Member next = self_;
  NPUKIT_ASSIGN(next.host_record.rank, choose_rank());
  next.host_record.incarnation = incarnation;
  next.host_record.usage = listener_.usage();
  const Deadline start = Clock::now();
  NPUKIT_ASSIGN(const bool joined,
                add_member(connection_, next, replaced, lease(), watcher_ != nullptr));
  if (!joined) return false;
  if (!resumes || !follower_.has_lasting_lease()) view_.reset();
  ++joins_;
  self_ = std::move(next);
  last_rank_ = self_.host_record.rank;
  renew_at_ = start + kRenewal;
  note_lease(start);
  return true;
}

void Membership::report_view() {
  DirectoryView view{
      connection_.server(), self_.host_record.rank, {}, self_.host_record.incarnation};
  hides_a_member_ = false;
  for (const Member& member : members_.live) {
    if (is_ours(member)) continue;
    // One that has stayed in the view has had its lease, and so has missed no removal.
    const auto has_stayed = [&] {
      return view_ && std::ranges::count(view_->others, member.host_record.incarnation,
                                         &HostRecord::incarnation) != 0;
    };
    const bool is_behind = member.position < follower_.required_position() && !has_stayed();
    hides_a_member_ = hides_a_member_ || is_behind;
    if (!is_behind) view.others.push_back(member.host_record);
  }
  if (view_ && view_->incarnation == view.incarnation && view_->server == view.server &&
      view_->shards.version == map_->version && view_->rank == view.rank &&
      std::ranges::equal(view_->others, view.others, looks_the_same)) {
    return;
  }
  view.shards = *map_;
  view_ = std::move(view);
  listener_.view_changed(*view_);
}

void Membership::leave() {
  if (follower_.state().cluster != 0) listener_.save(follower_.state());
  if (self_.host_record.incarnation == 0 || in_outage_) return;
  // The request to stop may have cut the usual connection off in mid-reply.
  const Deadline deadline = Clock::now() + kLeaveTimeout;
  RedisConnection connection;
  if (connection.open(connection_.server(), deadline)) {
    std::ignore = remove_member(connection, self_.host_record.incarnation, deadline);
  }
}

}  // namespace npukit::store::directory
