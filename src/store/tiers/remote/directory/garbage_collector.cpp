#include "store/tiers/remote/directory/garbage_collector.h"

#include "base/log.h"
#include "base/thread.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

constexpr auto kBatchDelay = 100ms;   // Waiting makes fuller batches.
constexpr auto kSweepDelay = 1s;      // Hosts that are republishing go first.
constexpr int kSweepPauseFactor = 3;  // A sweep takes at most a quarter of the server.
constexpr std::size_t kMaxDirtyKeys = 1 << 18;
// The server's cost of WATCH grows with the square of this.
constexpr std::size_t kWatchedKeys = 64;

}  // namespace

GarbageCollector::GarbageCollector()
    : thread_(start_thread("npukit-gc", [this](const std::stop_token& stop) { run(stop); })) {}

void GarbageCollector::compact_later(std::span<const Digest> keys) {
  const std::lock_guard lock(mutex_);
  if (dirty_.empty()) wake_.notify_one();
  if (dirty_.size() + keys.size() > kMaxDirtyKeys) {
    dirty_overflowed_ = true;
  } else {
    dirty_.insert(dirty_.end(), keys.begin(), keys.end());
  }
}

void GarbageCollector::resume(const DirectoryServer& server, bool sweep) {
  const std::lock_guard lock(mutex_);
  if (server_ == server && sweep_asked_ == sweep) return;
  server_ = server;
  sweep_asked_ = sweep;
  wake_.notify_one();
}

void GarbageCollector::pause() {
  const std::lock_guard lock(mutex_);
  server_.reset();
}

void GarbageCollector::run(const std::stop_token& stop) {
  std::string last_problem;
  Duration delay = kBatchDelay;
  Deadline sweep_at = Deadline::max();
  std::unique_lock lock(mutex_);
  const auto wants_sweep = [&] { return sweep_asked_ || dirty_overflowed_; };
  const auto has_work = [&] { return server_ && (!dirty_.empty() || sweep_ || wants_sweep()); };
  while (true) {
    if (!has_work()) sweep_at = Deadline::max();
    wake_.wait(lock, stop, has_work);
    Clock::wait_until(wake_, lock, Clock::now() + delay, [] { return false; }, stop);
    if (stop.stop_requested()) return;
    if (!server_) continue;
    const auto start = Clock::now();
    sweep_at = wants_sweep() && !sweep_ ? std::min(sweep_at, start + kSweepDelay) : Deadline::max();
    if (start >= sweep_at) {
      sweep_ = Sweep{};
      sweep_at = Deadline::max();
      dirty_overflowed_ = false;
    }
    const DirectoryServer server = *server_;
    const std::vector<Digest> keys = std::exchange(dirty_, {});
    lock.unlock();

    Status status;
    if (!connection_.is_usable() || connection_.server() != server) {
      // Neither a cursor nor a verdict is good on another server.
      if (sweep_) sweep_ = Sweep{};
      is_alive_.clear();
      status = connection_.open(server, default_deadline(), stop);
    }
    if (status) status = compact(keys);
    if (status && sweep_) status = continue_sweep();
    delay = sweep_ ? std::min<Duration>(kSweepPauseFactor * (Clock::now() - start), kBatchDelay)
                   : kBatchDelay;
    if (!status) {
      delay = kTimeout;
      if (connection_.fault() == RedisConnection::Fault::Refusal &&
          std::exchange(last_problem, status.error().message) != status.error().message) {
        log(LogLevel::Warning, "old records stay in the directory: {}", last_problem);
      }
      compact_later(keys);
    }
    lock.lock();
  }
}

Status GarbageCollector::continue_sweep() {
  if (sweep_->cursor == "0") {
    NPUKIT_ASSIGN(MemberList members, read_members(connection_, default_deadline()));
    sweep_->departed = std::move(members.departed);
    is_alive_.clear();
  }
  NPUKIT_TRY(connection_.run(
      {{"SCAN", sweep_->cursor, "MATCH", std::string(kPrefix) + "*", "COUNT", "512"}},
      default_deadline()));
  const auto reply = connection_.reply(0);  // It has the cursor and an array of names.
  if (reply.size() < 3) return connection_.foreign();
  std::string cursor(reply[1].text);
  std::vector<Digest> keys;
  for (const Value& name : reply.subspan(3)) {
    if (const auto key = KeyName::parse(name.text)) keys.push_back(*key);
  }
  if (!keys.empty()) {
    // Most need nothing, which is cheaper to find out without WATCH.
    NPUKIT_ASSIGN(const auto rewrites, inspect({}, keys));
    keys.clear();
    for (const Rewrite& rewrite : rewrites) keys.push_back(rewrite.key);
    NPUKIT_TRY(compact(keys));
  }
  if (cursor != "0") {
    sweep_->cursor = std::move(cursor);
    return {};
  }
  NPUKIT_TRY(forget_departed(connection_, sweep_->departed));
  sweep_.reset();
  return {};
}

Status GarbageCollector::compact(std::span<const Digest> keys) {
  // A busy key spoils its whole batch, so batches shrink until it is alone. Then it can wait.
  for (std::size_t size = kWatchedKeys; !keys.empty();) {
    const auto batch = keys.first(std::min(size, keys.size()));
    NPUKIT_ASSIGN(const bool done, try_to_compact(batch));
    if (!done && batch.size() > 1) {
      size = batch.size() / 2;
      continue;
    }
    if (!done) compact_later(batch);
    keys = keys.subspan(batch.size());
    size = std::min(2 * size, kWatchedKeys);
  }
  return {};
}

Result<bool> GarbageCollector::try_to_compact(std::span<const Digest> keys) {
  Commands commands{{"UNWATCH"}};
  commands.add("WATCH", keys);
  NPUKIT_ASSIGN(const auto rewrites, inspect(std::move(commands), keys));
  if (rewrites.empty()) return true;
  Commands transaction{{"MULTI"}};
  std::vector<Digest> empty;
  for (const auto& [key, value] : rewrites) {
    if (value.empty()) {
      empty.push_back(key);
    } else {
      transaction.add({"SET", bytes_of(KeyName(key)), value});
    }
  }
  if (!empty.empty()) transaction.add("DEL", empty);
  transaction.add({"EXEC"});
  NPUKIT_TRY(connection_.run(transaction, default_deadline()));
  return connection_.committed();
}

Result<std::vector<GarbageCollector::Rewrite>> GarbageCollector::inspect(
    Commands commands, std::span<const Digest> keys) {
  commands.add("MGET", keys);
  NPUKIT_TRY(connection_.run(commands, default_deadline()));
  NPUKIT_ASSIGN(const auto items, connection_.items(commands.count() - 1, keys.size()));
  // The values are copied out, because check_liveness() may use the connection.
  struct StoredValue {
    std::size_t bytes;
    std::size_t end;  // It is an index into `records`.
  };
  std::vector<StoredValue> found;
  std::vector<LocationRecord> records;
  std::vector<LocationRecord> latest;
  for (const Value& item : items) {
    decode_records(item.text, latest);
    records.insert(records.end(), latest.rbegin(), latest.rend());
    found.push_back({item.text.size(), records.size()});
  }
  NPUKIT_TRY(check_liveness(records));

  std::vector<Rewrite> rewrites;
  std::string value;
  for (std::size_t i = 0, next = 0; i < keys.size(); ++i) {
    if (next == found[i].end) continue;  // It is absent, or not ours.
    value.clear();
    for (; next < found[i].end; ++next) {
      const LocationRecord& record = records[next];
      if (record.is_held() && is_alive_[record.holder()]) value += bytes_of(record);
    }
    if (value.size() != found[i].bytes) rewrites.push_back({keys[i], value});
  }
  return rewrites;
}

// A host has its lease before it writes a record, and never gets a lost one back. So a host that is
// missing from a member list read after its record is dead for good, and a new host is safe.
Status GarbageCollector::check_liveness(std::span<const LocationRecord> records) {
  if (Clock::now() - liveness_checked_at_ > kLease) {
    is_alive_.clear();
    liveness_checked_at_ = Clock::now();
  }
  const auto is_known = [&](const LocationRecord& record) {
    return is_alive_.contains(record.holder());
  };
  if (std::ranges::all_of(records, is_known)) return {};
  NPUKIT_ASSIGN(const MemberList members, read_members(connection_, default_deadline()));
  for (const LocationRecord& record : records) is_alive_[record.holder()] = false;
  for (const Incarnation dead : members.departed) is_alive_[dead] = false;
  for (const Member& member : members.live) is_alive_[member.host_record.incarnation] = true;
  return {};
}

}  // namespace npukit::store::directory
