#include "store/tiers/remote/directory/sweeper.h"

#include "base/log.h"
#include "base/thread.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

constexpr auto kIdlePause = 100ms;
// Hosts that are republishing go first. On a shard with a new stamp, they overwrite most records.
constexpr auto kSweepDelay = 1s;
constexpr auto kNewStampDelay = 5s;
constexpr int kSweepPauseFactor = 3;  // A sweep takes at most a quarter of a server.

// Its holder may overwrite the record at any moment, and then the new one must stay.
Status delete_if_unchanged(RedisConnection& connection, const Digest& key, Incarnation holder,
                           std::string_view record) {
  constexpr auto kAreReplies = RedisConnection::Refusals::AreReplies;
  const KeyName name(key);
  NPUKIT_TRY(connection.run({{"UNWATCH"}, {"WATCH", bytes_of(name)}, {"HVALS", bytes_of(name)}},
                            default_deadline(), kAreReplies));
  const auto values = connection.reply(2);
  if (connection.reply(1)[0].kind == Value::Kind::Refusal ||
      std::ranges::find(values, record, &Value::text) == values.end()) {
    return {};
  }
  return connection.run({{"MULTI"}, {"HDEL", bytes_of(name), bytes_of(holder)}, {"EXEC"}},
                        default_deadline(), kAreReplies);
}

}  // namespace

Sweeper::Sweeper()
    : thread_(start_thread("npukit-sweep", [this](const std::stop_token& stop) { run(stop); })) {}

void Sweeper::resume(const DirectoryServer& server, std::shared_ptr<const ShardMap> map,
                     bool has_departed) {
  Order order{server, std::move(map), has_departed};
  const std::lock_guard lock(mutex_);
  if (order_ == order) return;
  order_ = std::move(order);
  wake_.notify_one();
}

void Sweeper::pause() {
  const std::lock_guard lock(mutex_);
  order_.reset();
}

void Sweeper::run(const std::stop_token& stop) {
  std::string last_problem;
  std::unique_lock lock(mutex_);
  const auto has_work = [&] {
    return order_ && (order_->has_departed || order_->map != route_.map || !scans_.empty());
  };
  for (Duration pause = kIdlePause;;) {
    if (!has_work()) sweep_at_ = Deadline::max();
    wake_.wait(lock, stop, has_work);
    Clock::wait_until(wake_, lock, Clock::now() + pause, [] { return false; }, stop);
    if (stop.stop_requested()) return;
    if (!order_) continue;
    const Order order = *order_;
    lock.unlock();

    const Deadline start = Clock::now();
    const Status status = step(order, stop);
    const bool is_scanning = std::ranges::any_of(links_.all(), [&](const auto& link) {
      const auto scan = scans_.find(link->shard.stamp);
      return link->shard.is_up && scan != scans_.end() && scan->second.start <= start;
    });
    pause = is_scanning ? std::min<Duration>(kSweepPauseFactor * (Clock::now() - start), kIdlePause)
                        : kIdlePause;
    if (!status) {
      pause = kTimeout;
      const auto is_refused = [](const auto& link) {
        return link->connection.fault() == RedisConnection::Fault::Refusal;
      };
      if (std::ranges::any_of(links_.all(), is_refused) &&
          std::exchange(last_problem, status.error().message) != status.error().message) {
        log(LogLevel::Warning, "old records stay in the directory: {}", last_problem);
      }
    }
    lock.lock();
  }
}

void Sweeper::take_new_route(const Order& order, const std::stop_token& stop) {
  links_.follow(order.server, *order.map, stop);
  std::erase_if(scans_, [&](const auto& scan) {
    return std::ranges::none_of(links_.all(),
                                [&](const auto& link) { return link->shard.stamp == scan.first; });
  });
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    const Shard* const before = owner_of(*route_.map, slot);
    const Shard* const now = owner_of(*order.map, slot);
    if (now == nullptr || (before != nullptr && before->stamp == now->stamp)) continue;
    scans_[now->stamp] = {Clock::now() + kNewStampDelay};
  }
  route_ = order;
}

Status Sweeper::step(const Order& order, const std::stop_token& stop) {
  if (order.map != route_.map || order.server != route_.server) take_new_route(order, stop);
  if (!home_.is_usable() || home_.server() != order.server) {
    // Neither a cursor nor a verdict is good on another server.
    departed_.reset();
    is_alive_.clear();
    for (auto& [stamp, scan] : scans_) scan.cursor = "0";
    NPUKIT_TRY(home_.open(order.server, default_deadline(), stop));
  }
  const Deadline now = Clock::now();
  sweep_at_ = order.has_departed && !departed_ ? std::min<Deadline>(sweep_at_, now + kSweepDelay)
                                               : Deadline::max();
  if (now >= sweep_at_) NPUKIT_TRY(begin_sweep());

  Status status;
  for (const auto& link : links_.all()) {
    const auto scan = scans_.find(link->shard.stamp);
    if (!link->shard.is_up || scan == scans_.end() || now < scan->second.start) continue;
    Status scanned;
    if (!link->connection.is_usable()) {
      scanned = link->connection.open(link->server, default_deadline(), stop);
    }
    if (scanned) scanned = continue_scan(*link, scan->second);
    if (!scanned)
      status = std::move(scanned);
    else if (scan->second.cursor == "0")
      scans_.erase(scan);
  }
  if (!scans_.empty() || !departed_) return status;
  return forget_departed(home_, *std::exchange(departed_, std::nullopt));
}

Status Sweeper::begin_sweep() {
  NPUKIT_ASSIGN(const MemberList before, read_members(home_, default_deadline()));
  NPUKIT_TRY(forbid_resuming(home_, before.departed));
  // Some may have come back just in time.
  NPUKIT_ASSIGN(const auto resumable, read_resumable(home_));
  NPUKIT_ASSIGN(MemberList members, read_members(home_, default_deadline()));
  std::erase_if(members.departed, [&](Incarnation host) {
    return std::ranges::count(before.departed, host) == 0 ||
           std::ranges::count(resumable, host) > 0;
  });
  departed_ = std::move(members.departed);
  is_alive_.clear();
  for (const auto& link : links_.all()) scans_[link->shard.stamp].cursor = "0";
  return {};
}

Status Sweeper::continue_scan(ShardLinks::Link& link, Scan& scan) {
  RedisConnection& connection = link.connection;
  NPUKIT_TRY(
      connection.run({{"SCAN", scan.cursor, "MATCH", std::string(kPrefix) + "*", "COUNT", "512"}},
                     default_deadline()));
  const auto reply = connection.reply(0);  // It has the cursor and an array of names.
  if (reply.size() < 3) return connection.foreign();
  std::string cursor(reply[1].text);
  std::vector<Digest> keys;
  for (const Value& name : reply.subspan(3)) {
    if (const auto key = KeyName::parse(name.text)) keys.push_back(*key);
  }
  NPUKIT_ASSIGN(const auto found, read_records(link, keys));
  NPUKIT_TRY(check_liveness(found));

  Commands deletions;
  for (const auto& [key, head, record] : found) {
    if (!is_alive_[head.holder]) {
      deletions.add({"HDEL", bytes_of(KeyName(key)), bytes_of(head.holder)});
    } else if (head.stamp != link.shard.stamp) {
      NPUKIT_TRY(delete_if_unchanged(connection, key, head.holder, record));
    }
  }
  NPUKIT_TRY(connection.run(deletions, default_deadline(), RedisConnection::Refusals::AreReplies));
  scan.cursor = std::move(cursor);
  return {};
}

// A key that is moving is skipped, since its new shard gets a scan of its own.
Result<std::vector<Sweeper::Found>> Sweeper::read_records(ShardLinks::Link& link,
                                                          std::span<const Digest> keys) {
  Commands commands;
  for (const Digest& key : keys) commands.add_look_up(key);
  if (links_.is_sharded()) ask_for_stamp(commands);
  RedisConnection& connection = link.connection;
  NPUKIT_TRY(connection.run(commands, default_deadline(), RedisConnection::Refusals::AreReplies));
  // With an old map, the records that hosts have published again would look stale.
  if (links_.is_sharded() && stamp_in(connection, keys.size()) != link.shard.stamp) {
    return fail(ErrorCode::Unreachable, "the shard has a new stamp");
  }
  std::vector<Found> found;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    const auto reply = connection.reply(i);
    if (reply[0].kind == Value::Kind::Refusal && !is_redirection(reply[0].text) &&
        !reply[0].text.starts_with("WRONGTYPE")) {
      return connection.refused(reply[0].text);
    }
    for (const Value& value : reply.subspan(1)) {
      if (const auto record = LocationRecord::parse(value.text))
        found.push_back({keys[i], record->head(), std::string(value.text)});
    }
  }
  return found;
}

// A host has its lease before it writes a record. So the lists that are read after its record can
// tell that it is dead for good, and a new host is safe.
Status Sweeper::check_liveness(std::span<const Found> found) {
  const auto is_known = [&](const Found& each) { return is_alive_.contains(each.head.holder); };
  if (std::ranges::all_of(found, is_known)) return {};
  NPUKIT_ASSIGN(const auto resumable, read_resumable(home_));
  NPUKIT_ASSIGN(const MemberList members, read_members(home_, default_deadline()));
  for (const Found& each : found) is_alive_[each.head.holder] = false;
  for (const Incarnation host : resumable) is_alive_[host] = true;
  for (const Member& member : members.live) is_alive_[member.host_record.incarnation] = true;
  return {};
}

}  // namespace npukit::store::directory
