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
  static constexpr std::uint64_t kRecords = 131072;
  static constexpr std::uint64_t kBytes = kRecords * sizeof(std::uint64_t);

  ReadLog(IndexHeader& header, std::byte* records, EntryTable entries)
      : header_(&header),
        records_(reinterpret_cast<std::atomic<std::uint64_t>*>(records)),
        entries_(entries) {}

  // The reads of one batch must still be pinned. `position` keys of their call come before them.
  // They are recorded last first, as a call's steps are, so that its records run down to 0.
  void append(std::span<const Found> reads, std::uint64_t position = 0) const {
    position += reads.size();
    std::uint64_t at = header_->reads_logged.fetch_add(reads.size(), std::memory_order_relaxed);
    for (const Found& read : reads | std::views::reverse) {
      std::atomic<bool>& unseen = entries_[read.id].unseen_read;
      if (!unseen.load(std::memory_order_relaxed)) unseen.store(true, std::memory_order_relaxed);
      const std::uint64_t record = --position << kPositionShift | name_of(read.id, read.stamp);
      records_[at++ % kRecords].store(record, std::memory_order_release);
    }
  }

  // It needs the writer lock. Visits the id and the position of each object that is still live,
  // oldest read first.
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
      if (stamp.state() == EntryState::Live && name_of(id, stamp) == (record & kNameMask)) {
        visit(id, static_cast<std::uint32_t>(record >> kPositionShift));
      }
    }
    header_->reads_drained = end;
  }

 private:
  static constexpr int kPositionShift = 46;
  static constexpr std::uint64_t kNameMask = (std::uint64_t{1} << kPositionShift) - 1;

  // A hash of the serial tells the object from a later one in its entry. A mistake costs only a
  // read that did not happen.
  static std::uint64_t name_of(EntryId id, EntryStamp stamp) {
    constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
    return (stamp.serial() / kPoolGranuleBytes * kGoldenRatio) >> (96 - kPositionShift) << 32 | id;
  }

  IndexHeader* header_;
  std::atomic<std::uint64_t>* records_;
  EntryTable entries_;
};

}  // namespace npukit::store
