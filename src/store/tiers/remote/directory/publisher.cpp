#include "store/tiers/remote/directory/publisher.h"

#include "base/thread.h"
#include "store/tiers/remote/directory/member_list.h"

namespace npukit::store::directory {

Publisher::Publisher(GarbageCollector& collector)
    : collector_(collector),
      thread_(start_thread("npukit-publish", [this](const std::stop_token& stop) { run(stop); })) {}

Publisher::~Publisher() {
  const std::lock_guard lock(mutex_);
  thread_.request_stop();
  ended_.request_stop();
  work_.notify_one();
}

void Publisher::update(std::span<const Change> changes) {
  {
    const std::lock_guard lock(mutex_);
    for (const Change& change : changes) queue_.apply(change);
    if (paused_) return;
  }
  work_.notify_one();
}

bool Publisher::flush(Deadline deadline) {
  std::unique_lock lock(mutex_);
  const std::uint64_t mark = queue_.mark();
  Clock::wait_until(progress_, lock, deadline,
                    [&] { return paused_ || queue_.has_delivered(mark); });
  return !paused_ && queue_.has_delivered(mark);
}

RegistrarStats Publisher::stats() const {
  const std::lock_guard lock(mutex_);
  return {.listed_keys = queue_.held(),
          .pending_changes = queue_.unsent() + in_flight_,
          .republications = std::max<std::uint64_t>(publications_, 1) - 1};
}

void Publisher::change_incarnation(Incarnation incarnation) {
  incarnation_ = incarnation;
  std::exchange(ended_, {}).request_stop();
}

void Publisher::resume(const DirectoryServer& server, Incarnation incarnation) {
  const std::lock_guard lock(mutex_);
  if (incarnation == failed_incarnation_) return;
  if (incarnation != incarnation_) {
    change_incarnation(incarnation);
    failure_.reset();
    queue_.start_over();
    ++publications_;
  }
  server_ = server;
  paused_ = false;
  if (queue_.has_work()) work_.notify_one();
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
  if (queue_.has_work()) work_.notify_one();
}

std::optional<Error> Publisher::take_failure() {
  const std::lock_guard lock(mutex_);
  return std::exchange(failure_, std::nullopt);
}

void Publisher::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (true) {
    work_.wait(lock, [&] {
      return stop.stop_requested() || (!paused_ && incarnation_ != 0 && queue_.has_work());
    });
    if (stop.stop_requested()) return;
    queue_.take(batch_);
    in_flight_ = batch_.size();
    const DirectoryServer server = server_;
    const Incarnation incarnation = incarnation_;
    const WallTime clock_offset = clock_offset_;
    const std::stop_token ended = ended_.get_token();
    lock.unlock();
    const Status sent = send(server, incarnation, clock_offset, ended);
    lock.lock();
    in_flight_ = 0;
    if (sent && incarnation == incarnation_) {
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

Status Publisher::send(const DirectoryServer& server, Incarnation incarnation,
                       WallTime clock_offset, const std::stop_token& ended) {
  if (batch_.empty()) return {};
  // Giving up costs a republication, so it waits for as long as the lease could last.
  const Deadline deadline = Clock::now() + kLease;
  if (std::exchange(connected_for_, incarnation) != incarnation || !connection_.is_usable()) {
    NPUKIT_TRY(connection_.open(server, deadline, ended));
  }
  commands_.clear();
  std::vector<Digest> dirty;
  for (const auto& [change, overrides] : batch_) {
    commands_.add({"APPEND", bytes_of(KeyName(change.key)),
                   bytes_of(LocationRecord::of(incarnation, change.info, clock_offset))});
    if (overrides) dirty.push_back(change.key);
  }
  NPUKIT_TRY(connection_.run(commands_, deadline, RedisConnection::WrongType::IsIgnored));
  if (!dirty.empty()) collector_.compact_later(dirty);
  return {};
}

}  // namespace npukit::store::directory
