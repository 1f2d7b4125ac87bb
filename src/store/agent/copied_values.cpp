#include "store/agent/copied_values.h"

#include <utility>

#include "store/agent/value_copier.h"

namespace npukit::store {
namespace {

constexpr std::size_t kMaxCopiedValues = 262144;

}  // namespace

void CopiedValues::add(const Digest& key, WallTime put_at) {
  const std::scoped_lock lock(mutex_);
  if (put_at_.insert_or_assign(key, put_at).second) oldest_first_.push_back(key);
  if (oldest_first_.size() <= kMaxCopiedValues) return;
  put_at_.erase(oldest_first_.front());
  oldest_first_.pop_front();
}

void CopiedValues::apply(std::span<const Event> events) {
  const std::scoped_lock lock(mutex_);
  if (put_at_.empty()) return;
  for (const Event& event : events) {
    const auto copied = event.is_present ? put_at_.find(event.digest) : put_at_.end();
    if (copied == put_at_.end() || event.copy.put_at <= copied->second) continue;
    // The margin covers the hosts' clocks, and stays clear of the new put and its replicas.
    const WallTime margin = std::min(kSamePutNs, (event.copy.put_at - copied->second) / 2);
    removals_.push_back(Removal::of_key(event.digest, copied->second + margin));
    copied->second = kEndOfTime;  // No put is later, until the key is copied again.
    has_removals_.notify_one();
  }
}

std::vector<Removal> CopiedValues::next_removals(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_removals_.wait(lock, stop, [this] { return !removals_.empty(); });
  return stop.stop_requested() ? std::vector<Removal>() : std::exchange(removals_, {});
}

}  // namespace npukit::store
