#include "store/tiers/remote/directory/membership.h"

#include <bitset>

#include "base/random.h"
#include "base/text.h"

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
constexpr auto kNewcomerTime = 10s;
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
      self_{{.pool_id = options.pool_id, .name = shortened(options.name)}, options.epoch},
      last_rank_(options.last_rank),
      highest_epoch_(std::max<std::uint64_t>(options.epoch, 1)) {}

Status Membership::run_round(const RoundRequest& wanted) {
  own_failure_ = false;
  Status status = round(wanted);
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
  bool stale = reconnect || wanted.read_members || !view_ || !is_registered_;
  if (is_registered_) {
    NPUKIT_ASSIGN(const bool changed, members_may_have_changed());
    stale = stale || changed;
  }
  if (wanted.raise_epoch_by) NPUKIT_TRY(raise_epoch(*wanted.raise_epoch_by));
  if (stale) {
    NPUKIT_TRY(settle());
    in_outage_ = false;
    publisher_.resume(connection_.server(), self_.host_record.incarnation);
    const bool is_first = members_.live[0].host_record.incarnation == self_.host_record.incarnation;
    collector_.resume(connection_.server(), is_first && !members_.departed.empty());
    report_view();
  }
  listener_.directory_answered();
  return {};
}

Status Membership::connect() {
  NPUKIT_TRY(resolver_.connect(connection_));
  std::string identity;
  if (Status asked = connection_.run({{"INFO"}}, default_deadline())) {
    const std::string_view info = connection_.reply(0)[0].text;
    identity = std::string(field_of(info, "run_id:").value_or(""));
    if (!identity.empty()) identity += field_of(info, "master_replid:").value_or("");
  } else if (connection_.fault() == Fault::Refusal) {
    NPUKIT_TRY(resolver_.connect(connection_));  // Many ACLs leave INFO out.
  } else {
    return asked;
  }
  // A dump or a replica can have our lease, and yet lack our last records.
  if (identity.empty() || identity != server_identity_) {
    is_registered_ = false;
    newcomer_until_ = {};
  }
  server_identity_ = identity;
  renew_at_ = {};
  return {};
}

// Each host watches only the next by rank. While that one is late, it reads the whole member list,
// and so does that host's watching too.
Result<bool> Membership::members_may_have_changed() {
  const auto& live = members_.live;
  const auto next = std::ranges::find_if(
      live, [&](const Member& member) { return member.host_record.rank > self_.host_record.rank; });
  const Member* const neighbour = live.size() < 2      ? nullptr
                                  : next == live.end() ? &live[0]
                                                       : &*next;

  const bool renew = Clock::now() >= renew_at_;
  if (renew) {
    renew_at_ = Clock::now() + kRenewal;
    self_.host_record.usage = listener_.usage();
  }
  NPUKIT_ASSIGN(const Heartbeat heartbeat,
                take_heartbeat(connection_, renew ? &self_ : nullptr, neighbour));
  const Member* const as_read = members_.find(self_.host_record.incarnation);
  if (!heartbeat.renewed || as_read == nullptr) return true;
  if (!looks_the_same(as_read->host_record, self_.host_record)) {
    NPUKIT_TRY(announce_change(connection_));
    return true;
  }
  return heartbeat.version != members_.version || heartbeat.epoch != self_.epoch ||
         heartbeat.neighbours_lease < kLease - kOverdue;
}

Status Membership::raise_epoch(Deadline deadline) {
  for (int attempt = 0; attempt < kAttempts; back_off(attempt++)) {
    NPUKIT_TRY(watch_members(connection_));
    NPUKIT_ASSIGN(const MemberList members, read_members(connection_, default_deadline()));
    // A caller that has been told of a failure must not have its later keys dropped.
    if (Clock::now() >= deadline) return {};
    const std::uint64_t epoch = std::max(members.epoch, highest_epoch_) + 1;
    NPUKIT_ASSIGN(const bool raised, write_epoch(connection_, epoch, EpochChange::Raise));
    if (!raised) continue;
    highest_epoch_ = epoch;
    must_drop_ = true;
    return {};
  }
  return own(too_busy());
}

// Takes steps until this host is registered, at the directory's epoch.
Status Membership::settle() {
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const bool watching = !is_registered_ || members_.epoch < highest_epoch_;
    if (watching) NPUKIT_TRY(watch_members(connection_));
    NPUKIT_TRY(read());
    if (is_registered_ && members_.find(self_.host_record.incarnation) == nullptr) {
      is_registered_ = false;
      newcomer_until_ = {};
    }
    highest_epoch_ = std::max(highest_epoch_, members_.epoch);

    if (members_.epoch < highest_epoch_) {
      if (watching) NPUKIT_TRY(write_epoch(connection_, highest_epoch_, EpochChange::Restore));
    } else if (self_.epoch < members_.epoch) {
      NPUKIT_TRY(own(enter_epoch()));
    } else if (is_registered_) {
      return {};
    } else if (local_host_ != connection_.local_host()) {
      NPUKIT_TRY(learn_address());
    } else if (watching) {
      NPUKIT_ASSIGN(is_registered_, join());
      if (!is_registered_) back_off(attempt);
    }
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
  return {};
}

Status Membership::enter_epoch() {
  const bool first = self_.epoch == 0;
  const bool corrected = Clock::now() < newcomer_until_ && members_.cleared == cleared_at_entry_;
  must_drop_ = must_drop_ || !(first || corrected);
  is_registered_ = false;
  if (must_drop_) publisher_.forget_keys();
  NPUKIT_TRY(listener_.enter_epoch(members_.epoch, must_drop_));
  self_.epoch = members_.epoch;
  if (std::exchange(must_drop_, false)) {
    newcomer_until_ = {};
  } else if (first) {
    newcomer_until_ = Clock::now() + kNewcomerTime;
    cleared_at_entry_ = members_.cleared;
  }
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
  NPUKIT_ASSIGN(const bool joined, add_member(connection_, next, replaced));
  if (!joined) return false;
  self_ = std::move(next);
  last_rank_ = self_.host_record.rank;
  renew_at_ = Clock::now() + kRenewal;
  return true;
}

void Membership::report_view() {
  DirectoryView view{connection_.server(), self_.host_record.rank};
  for (const Member& member : members_.live) {
    if (!is_ours(member) && member.epoch >= self_.epoch) view.others.push_back(member.host_record);
  }
  if (view_ && view_->server == view.server && view_->rank == view.rank &&
      std::ranges::equal(view_->others, view.others, looks_the_same)) {
    return;
  }
  view_ = std::move(view);
  listener_.view_changed(*view_);
}

void Membership::leave() {
  if (self_.host_record.incarnation == 0 || in_outage_) return;
  // The request to stop may have cut the usual connection off in mid-reply.
  const Deadline deadline = Clock::now() + kLeaveTimeout;
  RedisConnection connection;
  if (connection.open(connection_.server(), deadline)) {
    std::ignore = remove_member(connection, self_.host_record.incarnation, deadline);
  }
}

}  // namespace npukit::store::directory
