#include "store/tiers/remote/directory/publisher.h"

#include <numeric>

#include "base/log.h"
#include "base/text.h"
#include "base/thread.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {
namespace {

using namespace std::chrono_literals;

// A silent shard holds up the others' records for this long.
constexpr auto kShardTimeout = 500ms;
constexpr auto kRetryInterval = 500ms;
constexpr auto kWarningInterval = 1min;
constexpr std::size_t kAdditionsPerCheck = 512;

// A tenth of the memory is left for the leases and the log, which a full server would refuse.
bool is_nearly_full(std::string_view info) {
  const auto number = [&](std::string_view name) {
    return parse_integer<std::uint64_t>(field_of(info, name).value_or("")).value_or(0);
  };
  const std::uint64_t limit = number("maxmemory:");
  return limit != 0 && number("used_memory:") > limit - limit / 10 &&
         !field_of(info, "maxmemory_policy:").value_or("").starts_with("allkeys");
}

std::string near_limit(const DirectoryServer& server) {
  return fmt::format("the directory at {} is near its maxmemory", endpoint_of(server));
}

}  // namespace

Publisher::Publisher()
    : thread_(start_thread("npukit-publish", [this](const std::stop_token& stop) { run(stop); })) {}

Publisher::~Publisher() {
  const std::lock_guard lock(mutex_);
  thread_.request_stop();
  ended_.request_stop();
  work_.notify_one();
}

void Publisher::update(std::span<const Change> changes) {
  {
    const std::lock_guard lock(mutex_);
    const Deadline now = Clock::now();
    for (const Change& change : changes) {
      change.key.group_size() == 0 ? queue_.apply(change) : groups_.apply(change, now);
    }
    // The thread does not end delays while it is paused or sending.
    groups_.queue_due(now);
    if (paused_) return;
  }
  work_.notify_one();
}

bool Publisher::flush(Deadline deadline) {
  std::unique_lock lock(mutex_);
  groups_.queue_due(Deadline::max());
  if (queue_.has_work()) work_.notify_one();
  const std::uint64_t mark = queue_.mark();
  Clock::wait_until(progress_, lock, deadline,
                    [&] { return paused_ || queue_.has_delivered(mark); });
  return !paused_ && queue_.has_delivered(mark);
}

RegistrarStats Publisher::stats() const {
  const std::lock_guard lock(mutex_);
  return {.listed_keys = listed_keys(),
          .pending_changes = queue_.unsent() + groups_.delayed() + in_flight_,
          .republications = std::max<std::uint64_t>(publications_, 1) - 1,
          .shard_problem = shard_problem_,
          .full_problem = full_problem_};
}

std::uint64_t Publisher::listed_keys() const {
  if (paused_) return 0;
  const std::span<const std::uint32_t> sent = queue_.sent();
  std::uint64_t keys = 0;
  if (map_->shards.empty()) {
    keys = std::reduce(sent.begin(), sent.end(), keys);
  } else {
    for (std::size_t slot = 0; slot < kSlots; ++slot) {
      const Shard* const shard = owner_of(*map_, slot);
      if (shard != nullptr && shard->is_up) keys += sent[slot];
    }
  }
  return keys - std::min(keys, keys_in_flight_);
}

// A server at its limit has room again and again, so it counts as full until it has taken all.
void Publisher::note_problems() {
  shard_problem_.clear();
  if (!must_send_again_ && !queue_.is_sending_again()) full_problem_.clear();
  for (std::size_t i = 0; i < intakes_.size(); ++i) {
    if (intakes_[i].is_full) full_problem_ = near_limit(links_.all()[i]->server);
    if (!intakes_[i].failure.empty()) shard_problem_ = intakes_[i].failure;
  }
}

void Publisher::change_incarnation(Incarnation incarnation) {
  incarnation_ = incarnation;
  std::exchange(ended_, {}).request_stop();
}

void Publisher::resume(const DirectoryServer& server, std::shared_ptr<const ShardMap> map,
                       Incarnation incarnation) {
  const std::lock_guard lock(mutex_);
  if (incarnation == failed_incarnation_) return;
  if (incarnation != incarnation_ || server != server_ || map != map_) has_new_route_ = true;
  if (incarnation != incarnation_) {
    change_incarnation(incarnation);
    failure_.reset();
    queue_.start_over();
    ++publications_;
  }
  server_ = server;
  map_ = std::move(map);
  if (std::exchange(paused_, false) || has_new_route_) work_.notify_one();
}

void Publisher::pause() {
  const std::lock_guard lock(mutex_);
  paused_ = true;
  progress_.notify_all();
}

void Publisher::follow(const SyncStatus& sync) {
  const std::lock_guard lock(mutex_);
  clock_offset_ = sync.clock_offset;
  queue_.hide_until(sync.hidden_until);
  groups_.hide_until(sync.hidden_until);
  if (queue_.has_work()) work_.notify_one();
}

std::optional<Error> Publisher::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

void Publisher::take_new_route() {
  has_new_route_ = false;
  links_.follow(server_, *map_, ended_.get_token());
  intakes_.assign(links_.all().size(), {});
  std::bitset<kSlots> changed;
  for (std::size_t slot = 0; slot < kSlots; ++slot) {
    const ShardLinks::Link* const link = links_.link_for(slot);
    if (link == nullptr) continue;
    changed[slot] = std::exchange(stamps_[slot], link->shard.stamp) != link->shard.stamp;
  }
  queue_.send_again(changed);
}

// A full shard is only asked about its memory. What was left out goes again once it has room.
void Publisher::retry() {
  retry_at_ = Deadline::max();
  for (Intake& intake : intakes_) {
    if (std::exchange(intake.is_paused, false)) must_send_again_ = true;
    if (intake.is_full) intake.unchecked = kAdditionsPerCheck;
  }
  if (std::exchange(must_send_again_, false)) queue_.send_again();
}

Deadline Publisher::next_wake_up() const { return std::min(retry_at_, groups_.next_due()); }

void Publisher::run(const std::stop_token& stop) {
  const PublishQueue::Filter is_taken = [this](std::uint16_t hash_slot, bool is_addition) {
    if (links_.link_for(hash_slot) == nullptr) return false;
    const Intake& intake = intakes_[links_.index_of(hash_slot)];
    return !intake.is_paused && !(is_addition && intake.is_full);
  };
  std::unique_lock lock(mutex_);
  const auto has_work = [&] {
    return stop.stop_requested() ||
           (!paused_ && (has_new_route_ || queue_.has_work() || Clock::now() >= next_wake_up()));
  };
  while (true) {
    while (!has_work()) {
      if (paused_ || next_wake_up() == Deadline::max()) {
        work_.wait(lock);
      } else {
        work_.wait_for(lock, Clock::time_to_block(next_wake_up()));
      }
    }
    if (stop.stop_requested()) return;
    if (has_new_route_) take_new_route();
    if (Clock::now() >= retry_at_) retry();
    groups_.queue_due(Clock::now());
    queue_.take(batch_, is_taken);
    for (auto& [change, hash_slot, members] : batch_) {
      if (change.info && change.key.group_size() != 0) members = groups_.members_of(change.key);
      if (change.info) keys_in_flight_ += keys_in(change.key, change.info->size);
    }
    in_flight_ = batch_.size();
    const Incarnation incarnation = incarnation_;
    const WallTime clock_offset = clock_offset_;
    lock.unlock();
    const Status sent = send(incarnation, clock_offset);
    lock.lock();
    in_flight_ = 0;
    keys_in_flight_ = 0;
    note_problems();
    if (sent && incarnation == incarnation_) {
      for (const std::uint32_t item : doubtful_) queue_.leave_out(batch_[item]);
      queue_.confirm();
    } else {
      queue_.put_back(batch_);
    }
    if (!sent && incarnation == incarnation_) {
      failure_ = sent.error();
      failed_incarnation_ = incarnation;
      paused_ = true;
    }
    progress_.notify_all();
  }
}

Status Publisher::send(Incarnation incarnation, WallTime clock_offset) {
  links_.clear();
  doubtful_.clear();
  std::string record;
  for (std::uint32_t item = 0; item < batch_.size(); ++item) {
    const auto& [change, hash_slot, members] = batch_[item];
    ShardLinks::Link& link = *links_.link_for(hash_slot);
    link.items.push_back(item);
    const KeyName name(change.key);
    if (!change.info) {
      link.commands.add({"HDEL", bytes_of(name), bytes_of(incarnation)});
      continue;
    }
    const LocationRecord::Head head{incarnation, link.shard.stamp};
    if (change.key.group_size() == 0) {
      LocationRecord::write(record, head, *change.info, clock_offset);
    } else {
      LocationRecord::write(record, head, members, clock_offset);
    }
    link.commands.add({"HSET", bytes_of(name), bytes_of(incarnation), record});
    intakes_[links_.index_of(hash_slot)].unchecked += std::max<std::size_t>(members.size(), 1);
  }
  for (std::size_t i = 0; i < intakes_.size(); ++i) {
    ShardLinks::Link& link = *links_.all()[i];
    Intake& intake = intakes_[i];
    if (intake.unchecked < kAdditionsPerCheck || (link.items.empty() && !intake.is_full)) continue;
    intake.unchecked = 0;
    link.commands.add({"INFO", "memory"});
  }
  // With one server, giving up costs a republication, so it waits for as long as the lease lasts.
  links_.run(Clock::now() + (links_.is_sharded() ? kShardTimeout : kLease));

  for (std::size_t i = 0; i < intakes_.size(); ++i) {
    ShardLinks::Link& link = *links_.all()[i];
    Intake& intake = intakes_[i];
    if (Status read = read_replies(link, intake); !read) {
      if (!links_.is_sharded()) return read;
      warn(read.error().message);
      intake.is_paused = true;
      intake.failure = read.error().message;
      doubtful_.insert(doubtful_.end(), link.items.begin(), link.items.end());
    } else if (link.commands.count() != 0) {
      intake.failure.clear();
    }
    if (intake.is_paused || intake.is_full || must_send_again_) {
      retry_at_ = std::min<Deadline>(retry_at_, Clock::now() + kRetryInterval);
    }
  }
  return {};
}

Status Publisher::read_replies(ShardLinks::Link& link, Intake& intake) {
  NPUKIT_TRY(link.outcome);
  if (link.commands.count() > link.items.size()) {
    set_full(link, intake, is_nearly_full(link.connection.reply(link.items.size())[0].text));
  }
  for (std::size_t command = 0; command < link.items.size(); ++command) {
    const Value& reply = link.connection.reply(command)[0];
    if (reply.kind != Value::Kind::Refusal || reply.text.starts_with("WRONGTYPE")) continue;
    if (reply.text.starts_with("OOM")) {
      set_full(link, intake, true);
    } else if (links_.is_sharded() && is_redirection(reply.text)) {
      must_send_again_ = true;
    } else {
      return link.connection.refused(reply.text);
    }
    doubtful_.push_back(link.items[command]);
  }
  return {};
}

void Publisher::set_full(const ShardLinks::Link& link, Intake& intake, bool is_full) {
  if (std::exchange(intake.is_full, is_full) == is_full) return;
  if (!is_full) {
    must_send_again_ = true;
    return;
  }
  warn(near_limit(link.server));
}

void Publisher::warn(const std::string& problem) {
  if (Clock::now() < quiet_until_) return;
  quiet_until_ = Clock::now() + kWarningInterval;
  log(LogLevel::Warning, "other hosts miss some of this one's keys for now: {}", problem);
}

}  // namespace npukit::store::directory
