#pragma once

#include "npukit/cluster.h"
#include "npukit/error.h"
#include "store/core/clock.h"
#include "store/tiers/pool/index/control_block.h"

namespace npukit::store {

enum class Flow { MemoryHit, DiskHit, RemoteHit, Put };
enum class Timed { LookUp, Get, Put };

// Counts what clients do, in the pool. It counts nothing until it is switched on.
class Metrics {
 public:
  // Times its own life.
  class Timer {
   public:
    explicit Timer(MetricsShard::Latency* latency)
        : latency_(latency),
          start_(latency != nullptr ? std::chrono::steady_clock::now() : Deadline()) {}
    Timer(const Timer&) = delete;
    Timer& operator=(const Timer&) = delete;
    ~Timer() {
      if (latency_ != nullptr) record();
    }

   private:
    void record() const;

    MetricsShard::Latency* latency_;
    Deadline start_;  // It measures real time, so it does not use Clock.
  };

  Metrics(ControlBlock& control, ClientId client)
      : control_(&control), shard_(&control.metrics[client % control.metrics.size()]) {}

  void switch_on() const { control_->flags.fetch_or(ControlBlock::kMetricsOn); }
  [[nodiscard]] bool is_on() const { return control_->has(ControlBlock::kMetricsOn); }

  void count(Flow flow, std::uint64_t values, std::uint64_t bytes) const {
    add(shard_->flows[static_cast<std::size_t>(flow)].values, values);
    add(shard_->flows[static_cast<std::size_t>(flow)].bytes, bytes);
  }
  // An interface on top of the store gives these numbers their meaning.
  void count_call(std::size_t call, std::size_t outcome) const {
    add(shard_->calls.at(call).at(outcome), 1);
  }
  void count_misses(std::uint64_t keys) const { add(shard_->misses, keys); }
  void count_directory_timeout() const { add(shard_->directory_timeouts, 1); }
  [[nodiscard]] Timer time(Timed what) const {
    return Timer(is_on() ? &shard_->latencies[static_cast<std::size_t>(what)] : nullptr);
  }

  // These sum over all the pool's clients.
  [[nodiscard]] Traffic traffic() const;
  [[nodiscard]] std::uint64_t calls(std::size_t call, std::size_t outcome) const;

 private:
  void add(Counter& counter, std::uint64_t amount) const {
    if (amount != 0 && is_on()) counter.fetch_add(amount, std::memory_order_relaxed);
  }

  ControlBlock* control_;
  MetricsShard* shard_;
};

}  // namespace npukit::store
