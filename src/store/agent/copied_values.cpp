#include "store/agent/copied_values.h"

#include <algorithm>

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
    const auto copied = event.key.empty() ? put_at_.end() : put_at_.find(event.digest);
    if (copied == put_at_.end() || event.copy.put_at <= copied->second) continue;
    replaced_.push_back(event.key);
    copied->second = kEndOfTime;  // No put is later, until the key is copied again.
    has_replaced_.notify_one();
  }
}

std::vector<std::string> CopiedValues::next_replaced(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  has_replaced_.wait(lock, stop, [this] { return !replaced_.empty(); });
  if (stop.stop_requested()) return {};
  const auto first =
      replaced_.end() - static_cast<std::ptrdiff_t>(std::min(replaced_.size(), kMaxListedValues));
  std::vector<std::string> keys(first, replaced_.end());
  replaced_.erase(first, replaced_.end());
  return keys;
}

}  // namespace npukit::store
