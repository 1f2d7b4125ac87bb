#include "store/cache/draining.h"

#include <cmath>
#include <utility>

#include "store/cache/ranking.h"
#include "store/core/fan_out.h"

namespace npukit::store {
namespace {

constexpr std::chrono::minutes kDrainedFor{10};
// A host gets about this much in one request, so that a prefix tends to stay together.
constexpr std::uint64_t kDrainStepBytes = 32 * kMiB;
constexpr std::size_t kMaxReceiversAtOnce = 8;
// A value that this many hosts have refused is left.
constexpr std::size_t kMaxRefusals = 3;

struct Receiver {
  std::shared_ptr<Host> host;
  std::shared_ptr<Peer> peer;
  DrainState drain = DrainState::Draining;
  std::int64_t free_bytes = 0;  // It goes below 0 once the host must evict.
  std::int64_t may_evict = 0;
  bool is_lost = false;

  [[nodiscard]] bool has_space_for(std::uint64_t size) const {
    return std::cmp_less_equal(size, free_bytes + may_evict);
  }
};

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
      if (pass == 0) find_receivers(ranking.bytes);
      NPUKIT_TRY(hand_over_in_order(ranking.entries));
    }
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

  // The cluster loses this host's memory, and so every host gives up the same share of its values.
  void find_receivers(std::uint64_t bytes) {
    if (!cache_.cluster.has_peers()) return;
    for (const std::shared_ptr<Host>& host : cache_.cluster.view()->others) {
      if (host->record.usage.capacity_bytes != 0) receivers_.push_back({host});
    }
    for_each_at_once(receivers_, std::bind_front(&Drain::ask_for_space, this), kHostsAtOnce);
    // A host that was drained before is likely to stop too, so it is the last resort.
    const bool has_better = std::ranges::count(receivers_, DrainState::None, &Receiver::drain) != 0;
    std::erase_if(receivers_, [&](const Receiver& receiver) {
      return receiver.drain != (has_better ? DrainState::None : DrainState::Drained);
    });
    report_.hosts = receivers_.size();
    auto all_bytes = static_cast<double>(bytes + 1);
    for (const Receiver& receiver : receivers_) all_bytes += static_cast<double>(used_by(receiver));
    for (Receiver& receiver : receivers_) {
      const double share = static_cast<double>(bytes) / all_bytes;
      receiver.may_evict = std::llround(share * static_cast<double>(used_by(receiver)));
    }
    if (!receivers_.empty()) report_.problem.clear();
  }

  static std::int64_t used_by(const Receiver& receiver) {
    const auto capacity = static_cast<std::int64_t>(receiver.host->record.usage.capacity_bytes);
    return std::max<std::int64_t>(capacity - receiver.free_bytes, 0);
  }

  void ask_for_space(Receiver& receiver) {
    const Status asked = [&]() -> Status {
      NPUKIT_ASSIGN(receiver.peer, receiver.host->peer());
      NPUKIT_ASSIGN(const Listing listing, receiver.peer->list({}, 0, end_));
      receiver.drain = listing.drain;
      receiver.free_bytes = static_cast<std::int64_t>(listing.free_bytes);
      return {};
    }();
    const std::scoped_lock lock(mutex_);
    if (!asked) report_.problem = describe_refusal(receiver, asked.error());
  }

  static std::string describe_refusal(const Receiver& receiver, const Error& error) {
    return fmt::format("host {} ({}): {}", receiver.host->rank, receiver.host->record.name,
                       error.message);
  }

  Status hand_over_in_order(std::span<const EntryId> entries) {
    const std::size_t at_once = std::min(receivers_.size(), kMaxReceiversAtOnce);
    while (!entries.empty() && !is_over() && !std::ranges::all_of(receivers_, &Receiver::is_lost)) {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < std::min(entries.size(), kMaxListedValues) &&
                                    bytes < at_once * kDrainStepBytes;) {
        bytes += pool_.index.entries[entries[count++]].size.load(kRelaxed);
      }
      NPUKIT_ASSIGN(auto values, list_entries(pool_, entries.first(count)));
      entries = entries.subspan(count);
      std::vector<Handover> step;
      for (ListedValue& value : values) step.push_back({std::move(value)});
      find_holders(step);
      for (bool has_asked = true; has_asked && !is_over();) has_asked = run_round(step);
      if (show_) show_(report_);
    }
    return {};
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
      return *holder;
    }
    const auto size = static_cast<std::int64_t>(space_for(handover.value.size));
    if (current_ == nullptr || !may_ask(current_) || run_bytes_ >= kDrainStepBytes ||
        current_->free_bytes < size) {
      current_ = nullptr;
      run_bytes_ = 0;
      for (Receiver& receiver : receivers_) {
        if (!may_ask(&receiver) || !receiver.has_space_for(size)) continue;
        if (current_ == nullptr || receiver.free_bytes > current_->free_bytes) current_ = &receiver;
      }
    }
    if (current_ == nullptr) {
      lacks_space_ = true;
      return nullptr;
    }
    current_->free_bytes -= size;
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
    if (std::ranges::count(handover.holders, &receiver) == 0)
      receiver.free_bytes += static_cast<std::int64_t>(space_for(handover.value.size));
    if (handover.is_done) return;
    const ErrorCode code = answer.error().code;
    receiver.is_lost |= code == ErrorCode::Unreachable || code == ErrorCode::Timeout;
    report_.problem = describe_refusal(receiver, answer.error());
  }

  Cache& cache_;
  Pool& pool_;
  const Deadline end_;
  const std::function<void(const DrainReport&)>& show_;
  std::vector<Receiver> receivers_;
  Receiver* current_ = nullptr;
  std::uint64_t run_bytes_ = 0;
  bool lacks_space_ = false;
  std::mutex mutex_;  // It guards the report while hosts are being asked.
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
                "other hosts cannot read pool '{}' while its agent is not running",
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
