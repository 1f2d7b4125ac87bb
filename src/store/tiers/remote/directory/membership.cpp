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
                       Publisher& publisher, GarbageCollector& collector,
                       const std::stop_token& stop)
    : listener_(listener),
      publisher_(publisher),
      collector_(collector),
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
  if (status || stop_.stop_requested()) return status;

  publisher_.pause();
  collector_.pause();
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
  const bool is_news = cause.code != ErrorCode::Unreachable && cause.code != reported_;
  if (!std::exchange(in_outage_, true) || is_news) {
    reported_ = cause.code;
    listener_.directory_lost(cause);
  }
  return status;
}

Error Membership::diagnose(Error failure) const {
  if (failure.code == ErrorCode::InvalidArgument) return failure;
  const Fault fault = connection_.fault();
  // A host that has registered there knows that the server is a directory, whatever it does now.
  const bool is_unknown = self_.host_record.incarnation == 0;
  if (fault == Fault::Foreign || (fault == Fault::HungUp && is_unknown)) {
    return {
        ErrorCode::Incompatible,
        failure.message +
            ": what answers there is not a directory of npukit's. It may be another store's meta "
            "service, or one of npukit's whose log says why it started no directory"};
  }
  const bool is_turned_away = fault == Fault::NeedsLogin || (fault == Fault::Refusal && is_unknown);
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
  listener_.in_sync(sync);
  publisher_.follow(sync);
  if (stale || joins) {
    in_outage_ = false;
    publisher_.resume(connection_.server(), self_.host_record.incarnation);
    const bool is_first = !members_.live.empty() && is_ours(members_.live.front());
    collector_.resume(connection_.server(), is_first && !members_.departed.empty());
    report_view();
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
  LogProgress progress{
      self_.host_record.incarnation, self_.position, {}, follower_.expects_hosts()};
  for (const Member& member : members_.live) {
    if (!is_ours(member))
      progress.others.emplace_back(member.host_record.incarnation, member.position);
  }
  return progress;
}

Status Membership::connect() {
  NPUKIT_TRY(resolver_.connect(connection_));
  std::string identity;
  if (Status asked = connection_.run({{"INFO"}}, default_deadline())) {
    const std::string_view info = connection_.reply(0)[0].text;
    identity = std::string(field_of(info, "run_id:").value_or(""));
    follower_.note_server(identity);
    if (!identity.empty()) identity += field_of(info, "master_replid:").value_or("");
  } else if (connection_.fault() == Fault::Refusal) {
    NPUKIT_TRY(resolver_.connect(connection_));  // Many ACLs leave INFO out.
  } else {
    return asked;
  }
  // A dump or a replica can have our lease, and yet lack our last records.
  if (identity.empty() || identity != server_identity_) is_registered_ = false;
  server_identity_ = identity;
  renew_at_ = {};
  return {};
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
                take_heartbeat(connection_, renew ? &self_ : nullptr, neighbour));
  if (!heartbeat.renewed) is_registered_ = false;
  if (renew && heartbeat.renewed) lease_end_ = start + kLease - kLeaseMargin;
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
  return heartbeat.version != members_.version || heartbeat.neighbours_lease < kLease - kOverdue;
}

// Takes steps until this host is registered, and has applied what it missed.
Status Membership::settle() {
  if (given_name_) NPUKIT_TRY(claim_cluster_name(connection_, *given_name_));
  if (local_host_ != connection_.local_host()) NPUKIT_TRY(learn_address());
  NPUKIT_TRY(follow_log(follower_.rejoin(connection_)));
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

Result<bool> Membership::join() {
  std::vector<Incarnation> replaced;
  if (self_.host_record.incarnation != 0) replaced.push_back(self_.host_record.incarnation);
  for (const Member& member : members_.live) {
    if (is_ours(member)) replaced.push_back(member.host_record.incarnation);
  }
  Member next = self_;
  NPUKIT_ASSIGN(next.host_record.rank, choose_rank());
  next.host_record.incarnation = random_id();
  next.host_record.usage = listener_.usage();
  const Deadline start = Clock::now();
  NPUKIT_ASSIGN(const bool joined, add_member(connection_, next, replaced));
  if (!joined) return false;
  self_ = std::move(next);
  last_rank_ = self_.host_record.rank;
  renew_at_ = start + kRenewal;
  lease_end_ = start + kLease - kLeaseMargin;
  return true;
}

void Membership::report_view() {
  DirectoryView view{
      connection_.server(), self_.host_record.rank, {}, self_.host_record.incarnation};
  hides_a_member_ = false;
  for (const Member& member : members_.live) {
    if (is_ours(member)) continue;
    const bool is_behind = member.position < follower_.required_position();
    hides_a_member_ = hides_a_member_ || is_behind;
    if (!is_behind) view.others.push_back(member.host_record);
  }
  if (view_ && view_->incarnation == view.incarnation && view_->server == view.server &&
      view_->rank == view.rank && std::ranges::equal(view_->others, view.others, looks_the_same)) {
    return;
  }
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
