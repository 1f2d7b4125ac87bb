// Counting what clients do, in the pool, for whoever exports its metrics.
#pragma once

#include <array>
#include <string_view>

#include "npukit/cluster.h"
#include "npukit/error.h"
#include "store/pool/board.h"
#include "store/pool/clock.h"

namespace npukit::store {

enum class Flow { MemoryHit, DiskHit, RemoteHit, Put };
enum class Timed { LookUp, Get, Put };

// The requests of MemCache's meta service that each call of its interface stands for. The numbers
// are part of the pool's format.
enum class Call {
  Alloc,
  BatchAlloc,
  Get,
  BatchGet,
  ExistKey,
  BatchExistKey,
  Query,
  BatchQuery,
  Remove,
  BatchRemove,
  UpdateState,
  BatchUpdateState,
  RemoveAll,
  GetAllKeys,
  Mount,
  Unmount,
};
inline constexpr std::array<std::string_view, 16> kCallNames = {
    "alloc",      "batch_alloc",  "get",    "batch_get",    "exist_key",    "batch_exist_key",
    "query",      "batch_query",  "remove", "batch_remove", "update_state", "batch_update_state",
    "remove_all", "get_all_keys", "mount",  "unmount"};

// A batch has the worst outcome of its keys.
enum class Outcome { Success, NotFound, Failure };

template <typename T>
Outcome outcome_of(const Result<T>& result) {
  if (result) return Outcome::Success;
  return result.error().code == ErrorCode::NotFound ? Outcome::NotFound : Outcome::Failure;
}

// It counts nothing until the pool is metered.
class Meter {
 public:
  // Times its own life.
  class Timer {
   public:
    explicit Timer(MeterShard::Latency* latency)
        : latency_(latency), start_ns_(latency != nullptr ? now_ns() : 0) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (latency_ != nullptr) record();
    }

   private:
    void record() const;

    MeterShard::Latency* latency_;
    std::uint64_t start_ns_;
  };

  Meter(Board& board, ClientId client)
      : board_(&board), shard_(&board.meters[client % board.meters.size()]) {}

  void switch_on() const { board_->flags.fetch_or(Board::kMetered); }
  [[nodiscard]] bool is_on() const { return board_->has(Board::kMetered); }

  void count(Flow flow, std::uint64_t values, std::uint64_t bytes) const {
    add(shard_->flows[static_cast<std::size_t>(flow)].values, values);
    add(shard_->flows[static_cast<std::size_t>(flow)].bytes, bytes);
  }
  void count(Call call, Outcome outcome) const {
    add(shard_->calls[static_cast<std::size_t>(call)][static_cast<std::size_t>(outcome)], 1);
  }
  void count_misses(std::uint64_t keys) const { add(shard_->misses, keys); }
  void count_directory_timeout() const { add(shard_->directory_timeouts, 1); }
  [[nodiscard]] Timer time(Timed what) const {
    return Timer(is_on() ? &shard_->latencies[static_cast<std::size_t>(what)] : nullptr);
  }

  // Of all the pool's clients.
  [[nodiscard]] Traffic traffic() const;
  [[nodiscard]] std::uint64_t total(Call call, Outcome outcome) const;

 private:
  void add(Counter& counter, std::uint64_t amount) const {
    if (amount != 0 && is_on()) counter.fetch_add(amount, std::memory_order_relaxed);
  }

  Board* board_;
  MeterShard* shard_;
};

}  // namespace npukit::store
