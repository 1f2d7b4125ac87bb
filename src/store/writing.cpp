#include "store/writing.h"

#include <numeric>
#include <ranges>
#include <thread>
#include <utility>

#include "base/log.h"
#include "store/plan.h"
#include "store/pool/clock.h"
#include "store/pool/crash_point.h"
#include "store/pool/lending.h"
#include "store/pool/room.h"

namespace npukit::store {
namespace {

// Reads end by themselves, soon. One that takes longer than this is treated like a view.
constexpr std::chrono::milliseconds kReaderPatience{500};

// One valid item, the first of its key in the batch.
struct Put {
  enum class Stage {
    Wanted,
    Present,   // The pool has the key already.
    Reserved,  // It owns an entry in the state Writing.
    Ended,     // Published, or failed.
  };

  const PutItem* item;
  Status* result;
  Key key;
  std::uint64_t size;
  std::optional<int> device;
  Stage stage = Stage::Wanted;
  EntryId entry = 0;

  void fail_with(Error error) {
    *result = Failure(std::move(error));
    stage = Stage::Ended;
  }
};

Room room_wanted(const Put& put) {
  return put.stage == Put::Stage::Wanted ? Room::for_value(put.size) : Room{};
}

// A batch goes in steps, each of as many puts as the pool can take at once. The steps run from the
// batch's end to its start, so that if not all of a prefix fits, its head is what stays.
class BatchWriter {
 public:
  explicit BatchWriter(Session& session) : session_(session), index_(session.index) {}

  void write(std::span<Put> puts) {
    while (!puts.empty()) {
      const auto window = puts.last(std::min(puts.size(), kStepKeys));
      const auto done = write_step(window);
      if (!done) {
        for (Put& put : puts) fail_unless_stored(put, done.error());
        return;
      }
      puts = puts.first(puts.size() - *done);
    }
  }

 private:
  // Deals with some puts at the window's end, and says how many. It may be none, after a pause.
  Result<std::size_t> write_step(std::span<Put> window) {
    if (!look_up(window)) {
      // Making the keys recent is not worth a wait.
      if (auto writer = Writer::lock(*session_.attachment, {})) {
        writer->report_reads_to_policy();
        refresh_present(*writer, window);
      }
      return window.size();
    }
    const Abandoner abandoner{index_, window};
    NPUKIT_ASSIGN(const auto step, reserve(window));
    if (index_is_capped_ && !session_.warned_of_memory.exchange(true)) {
      log(LogLevel::Warning,
          "memory is too short for the index of pool '{}' to grow, so new keys evict old ones",
          session_.attachment->name());
    }
    if (step.empty()) {
      wait_for_room(window);
      return 0;
    }
    waiting_since_ns_ = 0;
    NPUKIT_TRY(copy(step));
    NPUKIT_TRY(publish(step));
    index_.promote_growth();
    return step.size();
  }

  // Leaves whatever is still reserved for the next sweep. That needs no lock.
  struct Abandoner {
    Index& index;
    std::span<Put> puts;
    ~Abandoner() {
      for (const Put& put : puts) {
        if (put.stage != Put::Stage::Reserved) continue;
        index.entries.set_state(put.entry, EntryState::Abandoned);
      }
    }
  };

  void fail_unless_stored(Put& put, const Error& error) {
    if (put.stage != Put::Stage::Ended && !index_.keys.find(put.key)) put.fail_with(error);
  }

  // Whether there is anything to write.
  bool look_up(std::span<Put> puts) {
    constexpr std::size_t kLookAhead = 8;
    bool any = false;
    for (std::size_t i = 0; i < puts.size(); ++i) {
      if (i + kLookAhead < puts.size()) index_.keys.prefetch(puts[i + kLookAhead].key.hash);
      if (puts[i].stage == Put::Stage::Ended) continue;
      puts[i].stage = index_.keys.find(puts[i].key) ? Put::Stage::Present : Put::Stage::Wanted;
      any = any || puts[i].stage == Put::Stage::Wanted;
    }
    return any;
  }

  Result<std::span<Put>> reserve(std::span<Put> window) {
    NPUKIT_ASSIGN(Writer writer, Writer::lock(*session_.attachment, session_.timeout));
    writer.report_reads_to_policy();
    RoomMaker maker(writer);
    Room need =
        std::transform_reduce(window.begin(), window.end(), Room{}, std::plus{}, room_wanted);
    prospects_.reset();
    index_is_capped_ = maker.index_is_capped();
    standing_back_ = maker.must_stand_back(waiting_since_ns_);
    if (standing_back_) return window.last(0);
    if (!maker.has_room_for(need)) {
      prospects_ = maker.shortage(need);
      if (prospects_) need = admit(window);
      if (need.objects != 0) refresh_present(writer, window);
      maker.evict_for(need);
    }

    std::size_t count = 0;
    for (Put& put : window | std::views::reverse) {
      if (put.stage == Put::Stage::Wanted) {
        if (!maker.free().holds(room_wanted(put))) break;
        put.entry = writer.reserve(put.key, put.size, session_.numa_node);
        put.stage = Put::Stage::Reserved;
      }
      ++count;
    }
    const bool waits_for_writers =
        count == 0 && prospects_ && prospects_->after_writers.holds(room_wanted(window.back()));
    maker.set_waiting(waits_for_writers ? waiting_since_ns_ : 0);
    return window.last(count);
  }

  // Fails the puts that can never fit, and adds up those at the end that can now.
  Room admit(std::span<Put> window) {
    Room admitted;
    bool full = false;
    for (Put& put : window | std::views::reverse) {
      if (!prospects_->after_readers.holds(room_wanted(put))) put.fail_with(no_space(put));
      full = full || !prospects_->by_evicting.holds(admitted + room_wanted(put));
      if (!full) admitted = admitted + room_wanted(put);
    }
    return admitted;
  }

  [[nodiscard]] Error no_space(const Put& put) const {
    const std::string& pool = session_.attachment->name();
    const std::uint64_t capacity = index_.capacity();
    if (capacity == 0) {
      return fail(ErrorCode::NoSpace, "pool '{}' has no memory: no client has lent it any yet",
                  pool)
          .value();
    }
    if (put.size > capacity) {
      return fail(ErrorCode::NoSpace, "a value of {} is larger than pool '{}', which has {}",
                  format_size(put.size), pool, format_size(capacity))
          .value();
    }
    return fail(ErrorCode::NoSpace,
                "no room for a value of {} in pool '{}': {} of its {} are pinned by readers",
                format_size(put.size), pool,
                format_size(capacity - prospects_->after_writers.bytes), format_size(capacity))
        .value();
  }

  // The last put needs room that other clients are using just now.
  void wait_for_room(std::span<Put> window) {
    if (waiting_since_ns_ == 0) waiting_since_ns_ = now_ns();
    const std::chrono::nanoseconds waited(now_ns() - waiting_since_ns_);
    const bool readers_overdue =
        prospects_ && waited >= std::min(kReaderPatience, session_.timeout);
    const auto gave_up = [&](Put& put) {
      if (readers_overdue && !prospects_->after_writers.holds(room_wanted(put))) {
        put.fail_with(no_space(put));
      } else if (waited >= session_.timeout && put.stage == Put::Stage::Wanted) {
        put.fail_with(fail(ErrorCode::Timeout,
                           "waited {} ms for room in pool '{}': another writer has it reserved, "
                           "and may be stopped",
                           session_.timeout.count(), session_.attachment->name())
                          .value());
      }
      return put.stage == Put::Stage::Ended;
    };
    if (standing_back_ || !gave_up(window.back())) {
      std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(
          waited / 4, std::chrono::microseconds{20}, std::chrono::milliseconds{1}));
      return;
    }
    // The rest have waited just as long. Those that fit now still get their turn.
    for (Put& put : window) {
      if (prospects_ && !prospects_->by_evicting.holds(room_wanted(put))) gave_up(put);
    }
  }

  Status copy(std::span<Put> step) {
    NPUKIT_ASSIGN(const auto arenas, session_.arenas.current());
    std::size_t pieces = 0;
    for (const Put& put : step) pieces += put.item->pieces.size();
    Plan plan(session_, arenas, pieces);
    for (std::uint32_t i = 0; i < step.size(); ++i) {
      if (step[i].stage != Put::Stage::Reserved) continue;
      plan.add(i, step[i].entry, step[i].item->pieces, step[i].device);
    }
    mark_device_writes(step, true);
    crash_point("put: about to copy");
    auto faults = plan.run(Direction::ToPool);
    for (auto& fault : faults) {
      *step[fault.item].result = Failure(std::move(fault.error));
      if (fault.may_be_in_flight) step[fault.item].device.reset();  // So that its mark stays.
    }
    mark_device_writes(step, false);
    crash_point("put: copied");
    return {};
  }

  void mark_device_writes(std::span<const Put> step, bool writing) {
    for (const Put& put : step) {
      if (put.stage != Put::Stage::Reserved || !put.device) continue;
      index_.entries[put.entry].device_writing.store(writing);
    }
  }

  Status publish(std::span<Put> step) {
    std::vector<Policy::Put> stored;
    stored.reserve(step.size());
    NPUKIT_ASSIGN(Writer writer, Writer::lock(*session_.attachment, session_.timeout));
    for (Put& put : step) {
      if (put.stage == Put::Stage::Ended) continue;
      // If two clients wrote the same key, the first to publish wins.
      const Found existing = index_.keys.find(put.key);
      if (existing) stored.push_back({writer.use_of(existing.id), true});
      if (std::exchange(put.stage, Put::Stage::Ended) != Put::Stage::Reserved) continue;
      if (existing || !*put.result) {
        writer.discard(put.entry);
      } else {
        writer.publish(put.entry);
        stored.push_back({writer.use_of(put.entry), false});
      }
    }
    index_.policy.stored(stored);
    return {};
  }

  // Makes the keys that are there already recent, so that a batch does not evict its own.
  void refresh_present(const Writer& writer, std::span<const Put> puts) {
    std::vector<Policy::Put> present;
    for (const Put& put : puts) {
      if (put.stage != Put::Stage::Present) continue;
      const Found found = index_.keys.find(put.key);
      if (found) present.push_back({writer.use_of(found.id), true});
    }
    if (!present.empty()) index_.policy.stored(present);
  }

  Session& session_;
  Index& index_;
  std::optional<Prospects> prospects_;  // Of the last step, if it was short of room.
  std::uint64_t waiting_since_ns_ = 0;
  bool standing_back_ = false;
  bool index_is_capped_ = false;
};

// Finds the items of a batch that repeat an earlier item's key.
class FirstOfKey {
 public:
  explicit FirstOfKey(std::size_t items) : slots_(std::bit_ceil(2 * items)) {}

  // The first put with this one's key, which may be this one.
  const Put& find_or_add(const Put& put) {
    for (std::size_t at = put.key.hash;; ++at) {
      const Put*& slot = slots_[at & (slots_.size() - 1)];
      if (slot == nullptr) slot = &put;
      if (slot->key.hash == put.key.hash && slot->key.text == put.key.text) return *slot;
    }
  }

 private:
  std::vector<const Put*> slots_;
};

Result<Put> prepare(Session& session, const PutItem& item, Status& result) {
  NPUKIT_ASSIGN(const std::uint64_t size, validated_size(item));
  if (size > kMostPoolBytes) {
    return fail(ErrorCode::NoSpace, "a value of {} is larger than any pool", format_size(size));
  }
  NPUKIT_ASSIGN(const std::optional<int> device, session.locate(item));
  return Put{&item, &result, Key::of(item.key), size, device};
}

}  // namespace

void write_batch(Session& session, std::span<const PutItem> items, std::span<Status> results) {
  std::vector<Put> puts;
  puts.reserve(items.size());
  FirstOfKey first_of_key(items.size());
  std::vector<std::pair<Status*, const Status*>> repeats;
  for (std::size_t i = 0; i < items.size(); ++i) {
    auto put = prepare(session, items[i], results[i]);
    if (!put) {
      results[i] = Failure(std::move(put.error()));
      continue;
    }
    const Put& first = first_of_key.find_or_add(puts.emplace_back(*put));
    if (&first == &puts.back()) continue;
    repeats.emplace_back(&results[i], first.result);
    puts.pop_back();
  }
  BatchWriter(session).write(puts);
  for (const auto& [repeat, first] : repeats) *repeat = *first;
}

}  // namespace npukit::store
