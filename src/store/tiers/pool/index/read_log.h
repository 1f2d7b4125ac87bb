#pragma once

#include <algorithm>
#include <ranges>
#include <span>

#include "base/prefetch.h"
#include "store/tiers/pool/index/entry_table.h"

namespace npukit::store {

// Readers append to this ring without the lock, and the writer drains it into the policy. When
// readers overrun the writer the oldest records are lost, and Entry::unseen_read replaces them.
class ReadLog {
 public:
  static constexpr std::uint64_t kRecords = 32768;
  static constexpr std::uint64_t kBytes = kRecords * sizeof(std::uint64_t);

  ReadLog(IndexHeader& header, std::byte* records, EntryTable entries)
      : header_(&header),
        records_(reinterpret_cast<std::atomic<std::uint64_t>*>(records)),
        entries_(entries) {}

  // The reads of one batch must still be pinned. They are recorded last first, so that the head of
  // a prefix counts as more recent than its tail.
  void append(std::span<const Found> reads) const {
    std::uint64_t at = header_->reads_logged.fetch_add(reads.size(), std::memory_order_relaxed);
    for (const Found& read : reads | std::views::reverse) {
      std::atomic<bool>& unseen = entries_[read.id].unseen_read;
      if (!unseen.load(std::memory_order_relaxed)) unseen.store(true, std::memory_order_relaxed);
      records_[at++ % kRecords].store(record_for(read.id, read.stamp), std::memory_order_release);
    }
  }

  // It needs the writer lock. Visits the ids of the objects that are still live, oldest read first.
  template <typename Visit>
  void drain(Visit visit) const {
    constexpr std::uint64_t kLookAhead = 8;
    const std::uint64_t end = header_->reads_logged.load(std::memory_order_relaxed);
    for (std::uint64_t at = std::max(header_->reads_drained, end - std::min(end, kRecords));
         at < end; ++at) {
      const EntryId upcoming =
          records_[(at + kLookAhead) % kRecords].load(std::memory_order_relaxed);
      prefetch_line(&entries_[upcoming]);
      const std::uint64_t record = records_[at % kRecords].load(std::memory_order_acquire);
      if (record == 0) continue;
      records_[at % kRecords].store(0, std::memory_order_relaxed);
      const auto id = static_cast<EntryId>(record);
      const EntryStamp stamp = entries_[id].stamp.load(std::memory_order_relaxed);
      if (stamp.state() == EntryState::Live && record_for(id, stamp) == record) visit(id);
    }
    header_->reads_drained = end;
  }

 private:
  static std::uint64_t record_for(EntryId id, EntryStamp stamp) {
    return stamp.serial() / kPoolGranuleBytes << 32 | id;
  }

  IndexHeader* header_;
  std::atomic<std::uint64_t>* records_;
  EntryTable entries_;
};

}  // namespace npukit::store
