#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "store/tiers/disk/backend/folder.h"
#include "store/tiers/disk/backend/staged.h"

namespace npukit::store::disk {

// The log is pairs of files that are filled in turn and dropped oldest first. One thread uses it.
// Every change is durable when its call succeeds.
class Segments {
 public:
  struct Written {
    RecordId place;
    std::uint64_t offset = 0;
  };
  struct Appended {
    std::vector<Written> written;  // They belong to the first values.
    Status status;                 // It says why the others failed.
    bool segment_was_old = false;  // It was begun by an earlier call.
  };
  struct LiveRecord {
    Digest digest;
    RecordId place;
    std::string key;  // It is empty if its record is damaged.
  };

  struct FileSizes {
    std::uint64_t keys_bytes = 0;
    std::uint64_t values_bytes = 0;
  };
  using Shortened = std::map<std::uint64_t, FileSizes>;  // It has what is left of each segment.

  Segments(const Folder& folder, std::uint64_t capacity);

  // Reports every intact record, oldest first, and returns the ids of the others, to be erased.
  Result<std::vector<RecordId>> load(
      const std::function<void(const Digest&, const Record&, RecordId)>& found);

  [[nodiscard]] std::uint64_t used_bytes() const { return used_bytes_; }
  [[nodiscard]] static bool can_hold(std::uint64_t capacity, std::uint64_t size);

  // A namespace with a share of the disk has segments of its own, so that its oldest can go alone.
  // The next four calls are for values of this one. With the whole disk as its share, they are for
  // values of any namespaces that have none.
  void select(NamespaceId space, std::uint64_t share);
  // Returns the segment that must go for its share to have space for these, if any must.
  [[nodiscard]] std::optional<RecordId> over_share(std::span<const StagedPtr> values) const;
  // Returns how many of these, at least one, belong in one append().
  std::size_t plan(std::span<const StagedPtr> values);
  // Returns the bytes that must go before these can be appended.
  [[nodiscard]] std::uint64_t excess(std::span<const StagedPtr> values) const;
  Appended append(std::span<const StagedPtr> values);

  // Returns where to cut() next: a segment's first slot, or a later one if the segment is
  // oversized.
  [[nodiscard]] RecordId oldest(std::uint64_t excess) const;
  // Returns the live records from there to the end of the segment.
  [[nodiscard]] std::vector<LiveRecord> live_records(RecordId from) const;
  Status cut(RecordId from);

  // Wipes out records. A segment that cannot be written to is deleted instead, and added to `lost`.
  Status erase(std::vector<RecordId> places, Shortened& lost);
  Status clear();

  // Returns at most `count`, in order.
  [[nodiscard]] std::vector<std::uint64_t> numbers_after(std::uint64_t number,
                                                         std::size_t count) const;
  // Returns those of the segments whose files hold less than was written to them.
  [[nodiscard]] Result<Shortened> find_shortened(std::span<const std::uint64_t> numbers) const;
  // They are never appended to again. Files of unknown segments are deleted, since their records
  // could not be erased.
  Status accept_loss(const Shortened& shortened);
  // Leaves the files as they are.
  void forget();

 private:
  struct Slot {
    Digest digest;
    std::uint64_t offset = 0;
    bool live = false;
  };
  struct SegmentState {
    std::vector<Slot> slots;
    std::uint64_t keys_bytes = 0;
    std::uint64_t values_bytes = 0;
    std::optional<NamespaceId> owner;  // It is set if all its values are of one namespace.

    [[nodiscard]] std::uint64_t bytes() const { return padded(keys_bytes) + padded(values_bytes); }
    [[nodiscard]] bool empty() const;
  };

  Status load_one(std::uint64_t number, std::vector<RecordId>& damaged,
                  const std::function<void(const Digest&, const Record&, RecordId)>& found);
  void resize(SegmentState& segment, std::uint64_t keys_bytes, std::uint64_t values_bytes);
  Status begin_segment();
  // Nothing more is appended to it.
  void seal(std::uint64_t number);
  Status append_to_active(std::span<const StagedPtr> values, std::vector<Written>& written);
  [[nodiscard]] Status zero(std::span<const RecordId> places) const;
  [[nodiscard]] Status truncate(FileName name, std::uint64_t size) const;
  Status remove(std::uint64_t number);

  const Folder& folder_;
  std::uint64_t capacity_;
  std::uint64_t segment_bytes_;
  std::map<std::uint64_t, SegmentState> segments_;
  std::uint64_t active_ = 0;  // It is the segment that is being filled, or 0.
  std::optional<NamespaceId> selected_;
  std::uint64_t share_ = capacity_;
  std::map<std::optional<NamespaceId>, std::uint64_t> parked_;  // These wait to be active again.
  std::uint64_t last_number_ = 0;
  std::uint64_t used_bytes_ = Folder::kOwnBytes;
};

}  // namespace npukit::store::disk
