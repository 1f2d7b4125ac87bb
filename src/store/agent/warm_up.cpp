#include "store/agent/warm_up.h"

#include <thread>
#include <unordered_set>

#include "base/log.h"
#include "store/cache/ranking.h"
#include "store/core/fan_out.h"

namespace npukit::store {
namespace {

// A host that has come back may wait for minutes to hear what it has missed, and is of use
// meanwhile.
constexpr std::chrono::seconds kInTouchTimeout{10};
constexpr std::chrono::seconds kPageTimeout{30};
constexpr std::chrono::milliseconds kWarmUpPoll{10};

// Reads one host's values that are retained or have been read, the most valuable first.
class Lister {
 public:
  explicit Lister(std::shared_ptr<Host> listed) : host(std::move(listed)) {}

  // Returns 0 at the end.
  std::uint8_t next_heat() {
    if (values_.empty() && page_ != 0) read_page();
    return values_.empty() ? 0 : values_.front().heat;
  }
  ListedValue take() {
    ListedValue value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

  std::shared_ptr<Host> host;

 private:
  void read_page() {
    auto listing = host->peer().and_then(
        [&](const auto& peer) { return peer->list({}, page_, Clock::now() + kPageTimeout); });
    if (!listing) {
      log(LogLevel::Warning, "the warm-up goes on without host {} ({}): {}", host->rank,
          host->record.name, listing.error().message);
    } else {
      std::ranges::move(listing->values, std::back_inserter(values_));
    }
    page_ = values_.empty() ? 0 : page_ + 1;
  }

  std::deque<ListedValue> values_;
  std::uint64_t page_ = 1;
};

bool wait_until_in_touch(const Cache& cache, const ValueCopier& copier,
                         const std::stop_token& stop) {
  for (Deadline end = Deadline::max(); !stop.stop_requested() && Clock::now() < end;) {
    if (cache.pool.control.has(ControlBlock::kJoined)) {
      if (copier.is_in_touch()) return true;
      end = std::min(end, Clock::now() + kInTouchTimeout);
    }
    std::this_thread::sleep_for(Clock::time_to_block(Clock::now() + kWarmUpPoll));
  }
  return false;
}

}  // namespace

void warm_up(Cache& cache, ValueCopier& copier, HotCopies& copies, std::uint64_t bytes,
             const std::stop_token& stop) {
  if (!wait_until_in_touch(cache, copier, stop)) {
    if (!stop.stop_requested())
      log(LogLevel::Warning, "there is no warm-up, since this host may have missed a removal");
    return;
  }
  const std::uint64_t free_before = free_memory(cache.pool);
  const std::shared_ptr<const ClusterView> view = cache.cluster.view();
  std::vector<Lister> hosts(view->others.begin(), view->others.end());
  // A host's first page takes a pass over its pool.
  for_each_at_once(hosts, std::mem_fn(&Lister::next_heat), kHostsAtOnce);
  std::unordered_set<Digest, Digest::Hash> seen;
  for (bool is_full = hosts.empty(); !is_full && !stop.stop_requested();) {
    Lister& hottest = *std::ranges::max_element(hosts, {}, &Lister::next_heat);
    const std::uint8_t heat = hottest.next_heat();
    if (heat == 0) break;
    std::vector<ListedValue> values;
    std::uint64_t free = free_memory(cache.pool);
    while (!is_full && values.size() < kMaxListedValues && hottest.next_heat() == heat) {
      ListedValue value = hottest.take();
      const Digest digest = Digest::of(value.key);
      const bool is_new = seen.insert(digest).second;
      const std::uint64_t space = cache.pool.index.keys.find(digest) ? 0 : space_for(value.size);
      is_full = is_new && (value.size > bytes || space > free);
      if (is_full || !is_new) continue;
      bytes -= value.size;
      free -= space;
      values.push_back(std::move(value));
    }
    std::vector<std::string_view> keys;
    keys.reserve(values.size());
    for (const ListedValue& value : values) keys.push_back(value.key);
    copies.add(keys, free_memory(cache.pool));
    // The directory may lack some keys, and the latest put may lack this host's retention.
    if (!keys.empty()) copier.copy(*hottest.host, keys, ValueCopier::Older::Stays);
  }
  log(LogLevel::Info, "the warm-up has filled {}",
      format_size(free_before - std::min(free_before, free_memory(cache.pool))));
}

}  // namespace npukit::store
