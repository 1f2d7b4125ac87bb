#include "store/cache/draining.h"

#include <utility>

#include "store/cache/ranking.h"
#include "store/cache/receivers.h"
#include "store/core/fan_out.h"

namespace npukit::store {
namespace {

constexpr std::chrono::minutes kDrainedFor{10};
// A host gets about this much in one request, so that a prefix tends to stay together.
constexpr std::uint64_t kDrainStepBytes = 32 * kMiB;
constexpr std::size_t kMaxReceiversAtOnce = 8;
// The disk's values pass through memory, and take at most this part of it at a time.
constexpr std::uint64_t kDiskStepsPerPool = 32;
// A value that this many hosts have refused is left.
constexpr std::size_t kMaxRefusals = 3;

struct Handover {
  ListedValue value;
  std::vector<Receiver*> holders;
  std::vector<Receiver*> asked;
  bool is_done = false;
};

class Drain {
 public:
  Drain(Cache& cache, Deadline end, const std::function<void(const DrainReport&)>& show)
      : cache_(cache), pool_(cache.pool), end_(end), show_(show) {}

  // The second pass takes what the host's own clients have put during the first.
  Result<DrainReport> run() {
    std::uint64_t first_serial = 0;
    for (int pass = 0; pass < (is_over() ? 1 : 2); ++pass) {
      const std::uint64_t next_serial = pool_.index.header.counters.next_serial.get();
      NPUKIT_ASSIGN(const Ranking ranking,
                    rank_values(pool_, std::exchange(first_serial, next_serial)));
      report_.total.values += ranking.entries.size();
      report_.total.bytes += ranking.bytes;
      if (pass == 0) receivers_ = find_receivers(cache_, ranking.bytes, end_, report_.problem);
      report_.hosts = receivers_.size();
      for (const EntryId id : ranking.entries) in_memory_.push_back(pool_.index.entries.hash(id));
      NPUKIT_TRY(hand_over_memory(ranking.entries));
    }
    if (pool_.control.has(ControlBlock::kDisk)) NPUKIT_TRY(hand_over_disk());
    using enum DrainReport::End;
    if (report_.handed_over.values >= report_.total.values) return report_;
    if (Clock::now() >= end_) {
      report_.end = TimedOut;
    } else if (!report_.problem.empty()) {
      report_.end = Refused;
    } else if (receivers_.empty()) {
      report_.end = NoOtherHost;
    } else if (lacks_space_) {
      report_.end = NoSpace;
    }
    return report_;
  }

 private:
  [[nodiscard]] bool is_over() const { return Clock::now() >= end_; }

  [[nodiscard]] bool can_go_on() const {
    return !is_over() && !std::ranges::all_of(receivers_, &Receiver::is_lost);
  }

  Status hand_over_memory(std::span<const EntryId> entries) {
    const std::size_t at_once = std::min(receivers_.size(), kMaxReceiversAtOnce);
    while (!entries.empty() && can_go_on()) {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < std::min(entries.size(), kMaxListedValues) &&
                                    bytes < at_once * kDrainStepBytes;) {
        bytes += pool_.index.entries[entries[count++]].size.load(kRelaxed);
      }
      NPUKIT_ASSIGN(auto values, list_entries(pool_, entries.first(count)));
      entries = entries.subspan(count);
      hand_over(values);
    }
    return {};
  }

  // What has left memory is worth less than the other hosts' values, so it takes only free memory.
  Status hand_over_disk() {
    is_from_disk_ = true;
    std::ranges::sort(in_memory_);
    for (Receiver& receiver : receivers_) receiver.forbid_evicting();
    const std::uint64_t step_bytes =
        std::min(kDrainStepBytes, pool_.index.capacity() / kDiskStepsPerPool);
    NPUKIT_ASSIGN(const std::shared_ptr<Peer> agent, pool_.agent.host().peer());
    std::uint64_t page = kLastDiskPage;
    while (page != 0 && can_go_on() && !lacks_memory_) {
      Result<Listing> listing = agent->list({}, page, end_);
      if (!listing) {
        report_.problem = "this host's agent: " + listing.error().message;
        break;
      }
      page = listing->next_page;
      std::vector<ListedValue> step;
      std::uint64_t bytes = 0;
      for (ListedValue& value : listing->values) {
        if (std::ranges::binary_search(in_memory_, Digest::of(value.key).low)) continue;
        report_.total = {report_.total.values + 1, report_.total.bytes + value.size};
        bytes += space_for(value.size);
        step.push_back(std::move(value));
        if (bytes < step_bytes) continue;
        hand_over(step);
        bytes = 0;
      }
      hand_over(step);
    }
    if (page != 0) count_rest_of_disk();
    return {};
  }

  // Memory's values are mostly on the disk too, so the disk's count stands for both.
  void count_rest_of_disk() {
    Traffic::Flow disk;
    for (const NamespaceRecord& space : pool_.index.namespaces.in_use()) {
      disk = {disk.values + space.disk_objects, disk.bytes + space.disk_bytes};
    }
    report_.total = {std::max(report_.total.values, disk.values),
                     std::max(report_.total.bytes, disk.bytes)};
  }

  // It leaves `values` empty.
  void hand_over(std::vector<ListedValue>& values) {
    if (values.empty()) return;
    std::vector<Handover> step;
    for (ListedValue& value : std::exchange(values, {})) step.push_back({std::move(value)});
    find_holders(step);
    for (bool has_asked = true; has_asked && !is_over();) has_asked = run_round(step);
    if (is_from_disk_) return_to_disk(step);
    if (show_) show_(report_);
  }

  // Otherwise the disk's values would push out all that this host's clients are using.
  void return_to_disk(std::span<const Handover> step) {
    std::vector<std::string_view> keys;
    for (const Handover& handover : step) {
      if (!handover.asked.empty()) keys.push_back(handover.value.key);
    }
    if (!keys.empty()) pool_.agent.act(Action::Evict, keys);
  }

  void find_holders(std::span<Handover> step) {
    std::vector<std::string_view> keys;
    for (const Handover& handover : step) keys.push_back(handover.value.key);
    for (const KeyRecord& record : cache_.cluster.find_copies(keys)) {
      const auto holder = std::ranges::find(receivers_, record.holder, [](const Receiver& other) {
        return other.host->record.incarnation;
      });
      if (holder != receivers_.end()) step[record.key].holders.push_back(&*holder);
    }
  }

  // A host that has the key needs no space for it. Otherwise the emptiest takes a run of values.
  Receiver* choose(const Handover& handover) {
    const auto may_ask = [&](const Receiver* receiver) {
      return !receiver->is_lost && std::ranges::count(handover.asked, receiver) == 0;
    };
    if (const auto holder = std::ranges::find_if(handover.holders, may_ask);
        holder != handover.holders.end()) {
      (*holder)->count_as_taken(handover.value);
      return *holder;
    }
    const auto size = static_cast<std::int64_t>(space_for(handover.value.size));
    if (current_ == nullptr || !may_ask(current_) || run_bytes_ >= kDrainStepBytes ||
        current_->memory.free_bytes < size || !current_->has_space_for(handover.value)) {
      current_ = nullptr;
      run_bytes_ = 0;
      for (Receiver& receiver : receivers_) {
        if (!may_ask(&receiver) || !receiver.has_space_for(handover.value)) continue;
        if (current_ == nullptr || receiver.memory.free_bytes > current_->memory.free_bytes) {
          current_ = &receiver;
        }
      }
    }
    if (current_ == nullptr) {
      lacks_space_ = true;
      lacks_memory_ = lacks_memory_ || std::ranges::all_of(receivers_, [&](const Receiver& other) {
                        return other.is_lost || other.memory.free_bytes < size;
                      });
      return nullptr;
    }
    current_->reserve(handover.value);
    run_bytes_ += size;
    return current_;
  }

  // Returns false if there was nobody left to ask.
  bool run_round(std::span<Handover> step) {
    FanOut<Receiver> requests;
    for (std::uint32_t i = 0; i < step.size(); ++i) {
      if (step[i].is_done || step[i].asked.size() == kMaxRefusals) continue;
      if (Receiver* const receiver = choose(step[i])) {
        step[i].asked.push_back(receiver);
        requests.add(*receiver, i);
      }
    }
    requests.run([&](Receiver& receiver, Indices indices) {
      std::vector<std::string_view> keys;
      for (const std::uint32_t i : indices) keys.push_back(step[i].value.key);
      if (is_from_disk_) pool_.agent.act(Action::Prefetch, keys);
      const Statuses copied = receiver.peer->copy_from(pool_.attachment->pool_id(), keys, end_);
      const std::scoped_lock lock(mutex_);
      for (std::size_t at = 0; at < indices.size(); ++at)
        note_answer(receiver, step[indices[at]], copied[at]);
    });
    return !requests.empty();
  }

  void note_answer(Receiver& receiver, Handover& handover, const Status& answer) {
    // A miss has left this host's memory meanwhile.
    handover.is_done = answer || is_miss(answer);
    if (answer) {
      ++report_.handed_over.values;
      report_.handed_over.bytes += handover.value.size;
      return;
    }
    if (std::ranges::count(handover.holders, &receiver) == 0) receiver.release(handover.value);
    if (handover.is_done) return;
    const ErrorCode code = answer.error().code;
    receiver.is_lost |= code == ErrorCode::Unreachable || code == ErrorCode::Timeout;
    report_.problem = receiver.describe(answer.error());
  }

  Cache& cache_;
  Pool& pool_;
  const Deadline end_;
  const std::function<void(const DrainReport&)>& show_;
  std::vector<Receiver> receivers_;
  Receiver* current_ = nullptr;
  std::uint64_t run_bytes_ = 0;
  bool lacks_space_ = false;
  bool lacks_memory_ = false;  // The space that they lack is not only that of a quota.
  bool is_from_disk_ = false;
  std::vector<std::uint64_t> in_memory_;  // These hash the keys that memory had.
  std::mutex mutex_;                      // It guards the report while hosts are being asked.
  DrainReport report_;
};

}  // namespace

DrainState drain_state(const Pool& pool) {
  const PlacementState& state = pool.control.placement;
  if (pool.attachment->is_alive(state.drainer)) return DrainState::Draining;
  const std::uint64_t ended_ns = state.drained_ns;
  return ended_ns != 0 && !has_passed(kDrainedFor, ended_ns) ? DrainState::Drained
                                                             : DrainState::None;
}

HostPhase host_phase(const Pool& pool) {
  if (drain_state(pool) == DrainState::Draining) return HostPhase::Draining;
  const bool is_warming_up =
      pool.control.placement.is_warming_up != 0 && pool.attachment->is_alive(pool.control.agent);
  return is_warming_up ? HostPhase::WarmingUp : HostPhase::Serving;
}

Result<DrainReport> drain_host(Cache& cache, std::chrono::milliseconds timeout,
                               const std::function<void(const DrainReport&)>& show) {
  Pool& pool = cache.pool;
  const Deadline end =
      Clock::now() + std::min<std::chrono::milliseconds>(timeout, std::chrono::years{1});
  if (pool.control.has(ControlBlock::kInCluster) && pool.control.has(ControlBlock::kEverHadPeers) &&
      !pool.agent.is_up(TimeoutKind::Transfer)) {
    return fail(ErrorCode::Unreachable,
                "other hosts cannot read pool '{}' while its agent is not running or is frozen",
                pool.attachment->name());
  }
  if (cache.is_cut_off() && cache.cluster.has_peers()) return cache.cluster.directory_down();
  // A host that has only just joined may be the one that is to take the values.
  if (cache.cluster.directory_is_up(TimeoutKind::Transfer)) pool.agent.act(Action::Refresh);
  PlacementState& state = pool.control.placement;
  ClientId last = state.drainer;
  if (pool.attachment->is_alive(last) ||
      !state.drainer.compare_exchange_strong(last, pool.attachment->client())) {
    return fail(ErrorCode::Busy, "pool '{}' is being drained already", pool.attachment->name());
  }
  const auto finish = [](PlacementState* ended) {
    ended->drained_ns = now_ns();
    ended->drainer = 0;
  };
  const std::unique_ptr<PlacementState, decltype(finish)> guard(&state, finish);
  return Drain(cache, end, show).run();
}

}  // namespace npukit::store
