#include "store/tiers/remote/directory/log_follower.h"

#include "base/log.h"
#include "base/random.h"
#include "base/text.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

// A host that was away waits this long for its former peers, and then drops its old values.
constexpr auto kWitnessTimeout = 10min;
constexpr WallTime kClockIntervalNs = to_ns(1min);
constexpr WallTime kQuickAnswerNs = to_ns(1ms);
constexpr int kClockSamples = 4;
// Hosts that lose a directory together were last in sync within this time of one another.
constexpr WallTime kSameMomentNs = to_ns(1s);
// A host's clock is trusted to drift no further than this across a reboot.
constexpr WallTime kMaxDriftNs = to_ns(1min);

}  // namespace

LogFollower::LogFollower(const RegistrarOptions& options, RegistrarListener& listener)
    : listener_(listener), cluster_(cluster_id(options.cluster_name)), state_(options.state) {
  if (state_.host_id == 0) state_.host_id = random_id();
}

// Unlike master_replid, master_replid2 gets no new value when a first replica connects. Other hosts
// would not notice that, and so would never testify.
void LogFollower::note_server(std::string_view info) {
  const auto hash = [](std::string_view text) { return XXH3_64bits(text.data(), text.size()); };
  server_ = hash(field_of(info, "run_id:").value_or(""));
  const std::string_view former = field_of(info, "master_replid2:").value_or("");
  const bool was_promoted = former.find_first_not_of('0') != std::string_view::npos;
  promotion_ = was_promoted ? static_cast<std::uint32_t>(hash(former)) | 1 : 0;
}

void LogFollower::note_lasting_lease(Deadline end) {
  if (!has_lasting_lease()) {
    lasting_lease_start_ = listener_.now();
    was_away_ = true;
  }
  lasting_lease_end_ = end;
}

// A master forgets its promotion after an hour with no replica, and loses nothing by that.
bool LogFollower::is_last_applied(const LogEntry& entry) const {
  const std::uint64_t promotion = state_.applied.nonce ^ entry.mark.nonce ^ server_;
  return promotion == promotion_ || (promotion_ == 0 && promotion <= UINT32_MAX);
}

// Hosts' clocks need not agree, since each measures its own against the server's.
Status LogFollower::compare_clocks(RedisConnection& connection) {
  constexpr WallTime kServerTickNs = to_ns(1us);
  WallTime least = -kEndOfTime;
  WallTime most = kEndOfTime;
  for (int sample = 0; sample < kClockSamples && most - kQuickAnswerNs > least; ++sample) {
    const WallTime asked = listener_.now();
    NPUKIT_ASSIGN(const WallTime server, read_server_time(connection));
    measured_at_ = listener_.now();
    least = std::max(least, asked - server - kServerTickNs);
    most = std::min(most, measured_at_ - server);
  }
  least_ahead_ = std::min(least, most);
  most_ahead_ = std::max(least, most);
  clock_offset_ = std::clamp(clock_offset_, least_ahead_, most_ahead_);
  return {};
}

Status LogFollower::tell_listener(Status status) {
  host_has_failed_ = !status;
  return status;
}

Status LogFollower::drop_older(WallTime time, std::string_view why) {
  // Each witness tells of the same removal.
  if (time > std::exchange(dropped_until_, time) + kSameMomentNs) {
    log(LogLevel::Warning, "{}, so it drops its older values", why);
  }
  return tell_listener(listener_.drop_older(time));
}

Status LogFollower::rejoin(RedisConnection& connection, Duration lease) {
  if (!expects_hosts()) expects_testimonies_ = false;
  if (!state_.peers.empty()) expects_hosts_until_ = Clock::now() + lease;
  return catch_up(connection);
}

Status LogFollower::catch_up(RedisConnection& connection) {
  host_has_failed_ = false;
  for (bool is_new = false;;) {
    NPUKIT_ASSIGN(const LogPage page, read_log(connection, state_.applied.position));
    // The clocks are compared after the read, so that no entry is later than the comparison.
    NPUKIT_TRY(compare_clocks(connection));
    std::span<const LogEntry> entries = page.entries;
    const bool is_lost = entries.empty() || !is_last_applied(entries.front());
    if (!is_new && (is_lost || must_read_all_)) {
      NPUKIT_TRY(begin_new_log(connection, is_lost));
      is_new = true;
      continue;
    }
    if (entries.empty()) return fail(ErrorCode::Unreachable, "the directory loses its data");
    NPUKIT_TRY(apply(std::exchange(is_new, false) ? entries : entries.subspan(1)));
    if (page.has_more) continue;
    version_ = page.version;
    return {};
  }
}

// The log is lost if it lacks the entry that this host applied last, or if there was none.
Status LogFollower::begin_new_log(RedisConnection& connection, bool is_lost) {
  listener_.log_replaced();
  was_away_ = was_away_ || !has_lasting_lease();
  NPUKIT_ASSIGN(const LogPage start, read_log(connection, 0));
  if (state_.cluster != 0 && state_.cluster != cluster_) {
    NPUKIT_TRY(tell_listener(listener_.drop_other_cluster()));
    state_ = {.host_id = random_id()};
  }
  const bool is_newcomer = state_.cluster == 0;
  if (!is_newcomer && start.is_trimmed && !start.entries.empty() &&
      start.entries.front().mark.position > state_.applied.position) {
    NPUKIT_TRY(drop_older(to_local(start.entries.front().mark.time),
                          "too many keys were removed while this host was away"));
    state_.is_unsure = false;
  } else if (!is_newcomer) {
    if (!state_.is_unsure) {
      state_.left_at = std::max(state_.synced_at, state_.last_removal.time);
      // The last removal's position can be from an earlier log, whose server's clock was ahead.
      if (state_.applied.position != 0) state_.left_position = state_.applied.position;
      state_.is_unsure = !state_.peers.empty();
    }
    state_.returned_at = measured_at_;
    unsure_since_ = Clock::now();
    is_vouched_for_ = false;
    witnesses_.clear();
    expects_testimonies_ = true;
  }
  // A log is never empty once a host has joined, so that its loss can always be told.
  if (!is_newcomer || start.entries.empty()) NPUKIT_TRY(testify(connection, is_lost));
  must_read_all_ = false;
  state_.applied = {};
  required_position_ = 0;
  return {};
}

// Only a host's first testimony in a log names a removal. A later one could name a removal from
// that same log, which a host that came back around then would take for one that it has missed.
Status LogFollower::testify(RedisConnection& connection, bool names_removal) {
  LogEntry entry{{.nonce = random_id(), .time = to_server(listener_.now())},
                 {state_.host_id, !state_.is_unsure}};
  if (state_.returned_at != 0) {
    entry.testimony.left_at = to_server(state_.left_at);
    if (names_removal && state_.last_removal.time <= state_.returned_at)
      entry.testimony.last_removal = state_.last_removal;
    entry.testimony.last_removal.time = to_server(entry.testimony.last_removal.time);
  }
  return append_to_log(connection, {&entry, 1});
}

bool LogFollower::has_missed(const LogMark& removal) const {
  if (removal.nonce == 0 || state_.returned_at == 0) return false;
  if (!was_away_ && !lacks_a_witness_ && has_lasting_lease() &&
      removal.time + least_ahead_ > lasting_lease_start_) {
    return false;
  }
  // A removal that this host applied while it was unsure says nothing of those before it.
  if (removal.nonce == state_.last_removal.nonce) {
    return state_.is_unsure && state_.last_removal.time > state_.left_at &&
           state_.last_removal.time < state_.returned_at;
  }
  // Near the time when this host left, positions in the old log decide more exactly than clocks.
  const WallTime time = removal.time + most_ahead_;
  return time < state_.returned_at + kSameMomentNs && time > state_.left_at - kMaxDriftNs &&
         (time > state_.left_at + kSameMomentNs || removal.position > state_.left_position);
}

void LogFollower::hear(const LogEntry& entry, WallTime& missed_until, LogMark& last_removal) {
  const Testimony& testimony = entry.testimony;
  // An older one has come back with a dump of the server.
  if (to_local(entry.mark.time) < state_.left_at) return;
  if (testimony.host_id == state_.host_id) {
    if (required_position_ == 0 && testimony.last_removal.nonce != 0) {
      required_position_ = entry.mark.position;
    }
    return;
  }
  witnesses_.insert(testimony.host_id);
  is_vouched_for_ =
      is_vouched_for_ ||
      (testimony.is_sure && to_local(testimony.left_at) + kSameMomentNs >= state_.left_at);
  const bool is_missed = has_missed(testimony.last_removal);
  // A newcomer has missed nothing, but may be the only witness when the log is lost again.
  if (!is_missed && (state_.returned_at != 0 || testimony.last_removal.nonce == 0)) return;
  const WallTime time = std::max(to_local(testimony.last_removal.time), state_.left_at);
  if (is_missed) missed_until = std::max(missed_until, time);
  if (time < last_removal.time) return;
  last_removal = {testimony.last_removal.position, testimony.last_removal.nonce, time};
}

Status LogFollower::apply(std::span<const LogEntry> entries) {
  if (entries.empty() && state_.cluster == cluster_) return {};
  std::vector<Removal> removals;
  WallTime missed_until = 0;
  LogMark last_removal = state_.last_removal;
  for (const LogEntry& entry : entries) {
    if (entry.testimony.host_id != 0) hear(entry, missed_until, last_removal);
    // A dump brings back entries that this host has applied.
    const bool is_old =
        entry.mark.nonce == last_removal.nonce || (entry.mark.position < last_removal.position &&
                                                   to_local(entry.mark.time) < last_removal.time);
    for (Removal removal : entry.removals) {
      removal.time = to_local(removal.time);
      removals.push_back(removal);
      if (is_old) continue;
      last_removal = {entry.mark.position, entry.mark.nonce,
                      std::max(last_removal.time, removal.time)};
    }
  }
  if (missed_until != 0) {
    NPUKIT_TRY(drop_older(missed_until, "this host missed a removal that the directory has lost"));
  }
  if (!removals.empty()) NPUKIT_TRY(tell_listener(listener_.apply(removals, most_ahead_)));
  state_.cluster = cluster_;
  state_.last_removal = last_removal;
  if (!entries.empty()) {
    state_.applied = entries.back().mark;
    state_.applied.nonce ^= server_ ^ promotion_;
  }
  if (state_.synced_at == 0) state_.synced_at = measured_at_;
  listener_.save(state_);
  return {};
}

Status LogFollower::append(RedisConnection& connection, Removals removals) {
  NPUKIT_TRY(compare_clocks(connection));
  std::vector<LogEntry> entries;
  for (Removal removal : removals) {
    if (entries.empty() || entries.back().removals.size() == kRemovalsPerEntry) {
      entries.push_back({{.nonce = random_id(), .time = to_server(measured_at_)}});
    }
    removal.time = to_server(std::min(removal.time, measured_at_));
    entries.back().removals.push_back(removal);
  }
  return append_to_log(connection, entries);
}

Status LogFollower::note_members(RedisConnection& connection, const MemberList& members) {
  host_has_failed_ = false;
  state_.synced_at = listener_.now();
  if (state_.synced_at > measured_at_ + kClockIntervalNs) NPUKIT_TRY(compare_clocks(connection));
  std::set<std::uint64_t> live;
  for (const Member& member : members.live) live.insert(member.host_id);
  live.erase(state_.host_id);
  // A replica has the leases of hosts that may still be renewing them on the old master.
  if (std::ranges::includes(live, state_.peers) &&
      (!expects_testimonies_ || std::ranges::includes(witnesses_, state_.peers))) {
    expects_hosts_until_ = {};
  }

  const bool was_unsure = state_.is_unsure;
  if (was_unsure && !is_vouched_for_ && !std::ranges::includes(witnesses_, state_.peers)) {
    // One that saw the directory go has missed nothing, unless it was only cut off from it. The
    // hosts that could tell it so are back within seconds.
    if (Clock::now() < unsure_since_ + (was_watching_ ? Duration(kLease) : kWitnessTimeout))
      return {};
    lacks_a_witness_ = lacks_a_witness_ || (was_away_ && was_watching_);
    if (!was_watching_) {
      NPUKIT_TRY(drop_older(state_.returned_at,
                            "no host can tell what was removed while this one was away"));
    }
  }
  state_.is_unsure = false;
  was_watching_ = true;
  was_away_ = false;
  if (was_unsure && !is_vouched_for_) NPUKIT_TRY(testify(connection, false));

  if (expects_hosts()) live.insert(state_.peers.begin(), state_.peers.end());
  if (!was_unsure && std::ranges::equal(live, state_.peers)) return {};
  state_.peers.assign(live.begin(), live.end());
  listener_.save(state_);
  return {};
}

}  // namespace npukit::store::directory
