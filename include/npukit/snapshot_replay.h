// The past of a device's memory, recovered by undoing its events from the final state.
//
// A position counts the events that have happened: 0 is before the first event, and N + 1 is just
// after event N. The Snapshot must outlive a History, and the History a Replay.
#pragma once

#include <limits>
#include <set>
#include <tuple>

#include "npukit/snapshot.h"

namespace npukit::snapshot {

inline constexpr EventIndex kBeforeTrace = -1;
inline constexpr EventIndex kAfterTrace = std::numeric_limits<EventIndex>::max();

struct Lifetime {
  EventIndex born = kBeforeTrace;
  EventIndex died = kAfterTrace;

  [[nodiscard]] bool covers(EventIndex position) const {
    return born < position && position <= died;
  }
};

// One allocation. Unless it outlived the trace, `size` is inferred from the allocator's rules.
struct BlockLife {
  std::int64_t address = 0;
  std::int64_t size = 0;
  std::int64_t requested_size = 0;
  std::int64_t stream = 0;
  Lifetime life;
  EventIndex free_requested = kAfterTrace;
  StackId frames = kNoStack;
  Category category = Category::Unknown;
};

// A segment for as long as its range stayed the same.
struct SegmentLife {
  Segment segment;  // Without blocks.
  Lifetime life;
};

struct Totals {
  std::int64_t reserved = 0;
  std::int64_t allocated = 0;
  std::int64_t active = 0;  // Allocated, or waiting for another stream before it is free.

  bool operator==(const Totals&) const = default;
};

struct Peak {
  std::int64_t bytes = 0;
  EventIndex position = 0;  // The earliest.
};

struct Mismatch {
  EventIndex event = 0;
  std::string message;
};

struct History {
  static constexpr std::uint32_t kNoBlock = std::numeric_limits<std::uint32_t>::max();
  static constexpr std::size_t kMismatchesKept = 100;

  // An event that contradicts the state is counted as a mismatch, and the work goes on.
  History(const Snapshot& of_file, const DeviceSnapshot& of_device);

  [[nodiscard]] EventIndex end() const { return static_cast<EventIndex>(block_of_event.size()); }
  [[nodiscard]] const Tables& tables() const { return file->tables; }
  [[nodiscard]] const BlockLife* block_of(EventIndex event) const;
  // Takes the totals past an event: forwards if `direction` is 1, backwards if it is -1.
  void apply(EventIndex event, int direction, Totals& totals) const;

  const Snapshot* file;
  const DeviceSnapshot* device;
  bool from_npu = false;  // Inferred: no key of a snapshot names its writer.
  std::vector<BlockLife> blocks;
  std::vector<SegmentLife> segments;
  std::vector<std::uint32_t> block_of_event;
  std::size_t mismatch_count = 0;
  std::vector<Mismatch> mismatches;  // The newest ones, newest first.
  Totals at_start;
  Totals at_end;
  Peak peak_reserved;
  Peak peak_allocated;
  Peak peak_active;
};

// A cursor that starts at the final state and moves backwards.
class Replay {
 public:
  // Returning false stops the replay.
  using Hook = std::function<bool(const TraceEntry&, const Replay&)>;
  struct Hooks {
    Hook pre_undo_event;
    Hook post_undo_event;
  };

  explicit Replay(const History& history);

  // Undoes events down to `position`. False if a hook stopped it.
  bool rewind(EventIndex position, const Hooks& hooks = {});

  [[nodiscard]] EventIndex position() const { return position_; }
  [[nodiscard]] const Totals& totals() const { return totals_; }
  // The segments at this position, each tiled by its blocks. It has no events.
  [[nodiscard]] DeviceSnapshot state() const;

 private:
  using Entry = std::tuple<std::int64_t, std::int64_t, std::uint32_t>;  // Stream, address, block.

  [[nodiscard]] Entry entry_of(std::uint32_t block) const;
  void fill(Segment& segment) const;

  const History* history_;
  EventIndex position_;
  Totals totals_;
  std::set<Entry> live_;
};

DeviceSnapshot state_at(const History& history, EventIndex position);

}  // namespace npukit::snapshot
