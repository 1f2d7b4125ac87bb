#pragma once

#include <condition_variable>
#include <mutex>
#include <string>

#include "store/cache/range_set.h"
#include "store/tiers/pool/pool.h"

namespace npukit::store {

// Says what a commit does about unwritten bytes, which would be an evicted value's.
enum class Gaps {
  Refuse,
  Zero,  // It refuses too after a failed write, whose bytes are missing.
  None,  // The caller has filled the pieces itself.
};

// It is thread-safe.
class DraftState {
 public:
  // Takes over a reserved entry, and the pin that marks it as a draft's.
  DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key, EntryId reserved);
  // In a pool with no memory, the value goes to another host when it is committed.
  DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key, Buffer memory,
             std::uint64_t value_serial);
  // This one is for a key that has a value already.
  DraftState(Pool& owner, OpenNamespace key_space, std::string_view value_key,
             std::uint64_t value_size, Found existing);
  DraftState(const DraftState&) = delete;
  DraftState& operator=(const DraftState&) = delete;
  ~DraftState();

  // A successful begin_write must be followed by end_write.
  Status begin_write(bool from_device);
  void end_write(Range range, bool from_device, const DeviceCopier::Fault* fault);
  void note_refused_write();
  // Its bytes must all be written again.
  void forget_writes();

  // These three do not wait for the writes in progress.
  [[nodiscard]] RangeSet written();
  [[nodiscard]] bool is_covered();
  [[nodiscard]] bool has_failed_write();
  // Returns where a range of an open draft lies, after the writes in progress.
  Result<std::vector<ConstPiece>> bytes_of(Range range);

  // Waits for the writes in progress. After true, end_commit must follow. False means it is stored.
  Result<bool> begin_commit(Gaps gaps);
  // `spent` means that its space has been published or freed. Otherwise it is open again.
  void end_commit(bool spent);

  [[nodiscard]] bool wanted() const { return !existing_value; }

  const std::shared_ptr<Pool> pool;
  const OpenNamespace space;
  const std::string key;
  const std::uint64_t size;
  const std::uint64_t serial;
  const EntryId entry = 0;
  const Buffer buffer;  // It is used only without an entry.
  const Found existing_value;
  WallTime put_at = 0;  // It is set before the commit of a value that comes back from disk.

 private:
  enum class Phase { Open, Committing, Stored };

  Status fill_gaps(Gaps gaps);
  template <typename Visit>
  void visit_runs(std::span<const MappedArena> arenas, Range range, Visit visit) const;

  std::mutex mutex_;
  std::condition_variable changed_;
  Phase phase_ = Phase::Open;
  unsigned writes_ = 0;
  unsigned device_writes_ = 0;  // One that may never end stays counted.
  bool has_failed_ = false;
  RangeSet written_;
};

}  // namespace npukit::store
