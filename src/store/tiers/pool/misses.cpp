#include "store/tiers/pool/misses.h"

namespace npukit::store {
namespace {

constexpr WallTime kPeriodNs = to_ns(std::chrono::minutes{5});
// A client explains up to 10,000 misses at once, and then about 10,000 a second.
constexpr WallTime kCostNs = 100'000;
constexpr WallTime kBurstNs = 10'000 * kCostNs;
constexpr std::uint64_t kMaxStride = 1024;

using KeyWords = std::array<std::uint64_t, std::tuple_size_v<AgentRecords::Miss> - 2>;

AgentRecords::Misses& unexplained(const Pool& pool, const Namespace& space) {
  auto& groups = pool.index.agent_records.unexplained;
  return groups[space.id % groups.size()];
}

}  // namespace

void note_unexplained(const Pool& pool, const Namespace& space, std::string_view key) {
  const std::string full = FullKey{space.id, key}.text();
  KeyWords words{};
  AgentRecords::Misses& misses = unexplained(pool, space);
  AgentRecords::Miss& miss = misses.latest[misses.count++ % misses.latest.size()];
  miss[0].store(pool.clock.now(), kRelaxed);
  miss[1].store(full.copy(reinterpret_cast<char*>(words.data()), kMaxFullKeyBytes), kRelaxed);
  for (std::size_t i = 0; i < words.size(); ++i) miss[2 + i].store(words[i], kRelaxed);
}

std::vector<std::string> unexplained_keys(const Pool& pool, const Namespace& space) {
  std::vector<std::string> keys;
  for (const AgentRecords::Miss& miss : unexplained(pool, space).latest) {
    if (static_cast<WallTime>(miss[0].load(kRelaxed)) + 2 * kPeriodNs < pool.clock.now()) continue;
    KeyWords words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = miss[2 + i].load(kRelaxed);
    const std::size_t size = std::min<std::size_t>(miss[1].load(kRelaxed), kMaxFullKeyBytes);
    const FullKey full = FullKey::parse({reinterpret_cast<const char*>(words.data()), size});
    if (full.space == space.id && is_valid_key(full.key)) keys.emplace_back(full.key);
  }
  return keys;
}

KeyState explain_in_pool(const Pool& pool, const Namespace& space, std::string_view key) {
  const Key hashed = space.key(key);
  std::optional<History::Departure> last = pool.index.history.find(hashed.hash);
  if (const Found found = pool.index.keys.find(hashed)) {
    last = {KeyState::Stored, pool.index.meta(found.id).put_at.load(kRelaxed)};
  }
  if (!last) return KeyState::Unknown;
  if (last->reason == KeyState::Removed || last->reason == KeyState::Expired) return last->reason;
  // More memory would not have saved a value that is dead by now.
  if (last->put_at <= space.record->cleared_at.load(kRelaxed)) return KeyState::Removed;
  return last->put_at <= space.record->dead_until(pool.clock) ? KeyState::Expired : last->reason;
}

std::array<std::uint64_t, kKeyStates> recent_misses(const Pool& pool,
                                                    const NamespaceRecord& record) {
  std::array<std::uint64_t, kKeyStates> sum{};
  for (const NamespaceRecord::Misses& misses : record.recent_misses) {
    if (misses.period.load(kRelaxed) + 1 < pool.clock.now() / kPeriodNs) continue;
    for (std::size_t i = 0; i < sum.size(); ++i) sum[i] += misses.counts[i].load(kRelaxed);
  }
  return sum;
}

std::uint64_t LookUpCounter::note(KeyState reason) {
  const WallTime now = pool_.clock.now();
  const WallTime backlog = std::clamp(busy_until_.load(kRelaxed) - now, WallTime{0}, 2 * kBurstNs);
  busy_until_.store(now + backlog + kCostNs, kRelaxed);
  // The longest stride varies, so that it does not fall in step with a caller's pattern.
  const auto excess = static_cast<std::uint64_t>(std::max(backlog - kBurstNs, WallTime{0}));
  const std::uint64_t stride = 1 + std::min(excess / kCostNs, kMaxStride - now % 64);

  NamespaceRecord::Misses& misses = space_.record->recent_misses[now / kPeriodNs % 2];
  if (misses.period.load(kRelaxed) != now / kPeriodNs) {
    for (NamespaceRecord::Count& count : misses.counts) count.store(0, kRelaxed);
    misses.period.store(now / kPeriodNs, kRelaxed);
  }
  // The key has been stored since it was missed.
  if (reason == KeyState::Stored) reason = KeyState::Unknown;
  misses.counts[static_cast<std::size_t>(reason)].fetch_add(stride, kRelaxed);
  return stride;
}

}  // namespace npukit::store
