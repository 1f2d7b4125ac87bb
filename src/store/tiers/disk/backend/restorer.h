#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <unordered_set>
#include <vector>

#include "store/tiers/disk/backend/reader.h"

namespace npukit::store::disk {

// Brings values from the disk into memory, or into buffers if they do not fit. It is thread-safe.
class Restorer {
 public:
  Restorer(Catalog& catalog, Backend& memory, ValueReader& reader, Buffers& buffers,
           std::uint64_t overflow_bytes);

  // Success means that the value is in memory, or was a moment ago.
  std::vector<Status> restore(Keys keys, Purpose purpose);
  std::vector<std::optional<Held>> read_into_buffers(Keys keys, Purpose purpose);

  // While it is held, no value enters memory from the disk. A removal holds it across both tiers.
  [[nodiscard]] std::unique_lock<std::mutex> lock_commits() { return std::unique_lock(commits_); }

 private:
  std::vector<Status> restore_claimed(Keys keys, Purpose purpose);
  void read_and_check(std::span<Read> reads);
  void commit(std::span<Read> reads, std::span<Incoming> reservations, Purpose purpose);
  std::shared_ptr<char> overflow_buffer(std::uint64_t size);

  Catalog& catalog_;
  Backend& memory_;
  ValueReader& reader_;
  Buffers& buffers_;
  std::uint64_t overflow_limit_;
  std::shared_ptr<std::atomic<std::uint64_t>> overflow_bytes_;  // Held values may outlive us.

  std::mutex commits_;
  std::mutex claims_mutex_;
  std::condition_variable claims_ended_;
  std::unordered_set<std::string_view> claims_;  // Some caller is restoring these keys.
};

}  // namespace npukit::store::disk
