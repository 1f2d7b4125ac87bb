// What filled a device's memory, why a request failed, and what leaks.
#pragma once

#include "npukit/snapshot_replay.h"

namespace npukit::snapshot {

// Finds the frame of each stack that its owner would want to see: the innermost Python frame
// outside installed packages, else outside PyTorch, else the most telling one there is.
class OwnFrames {
 public:
  // A frame whose file name contains `own_path` wins over all of those.
  explicit OwnFrames(const Stacks& stacks, std::string_view own_path = {});

  [[nodiscard]] std::optional<FrameId> of(StackId stack) const { return chosen_[stack]; }
  [[nodiscard]] std::string text(StackId stack) const;  // "file:line name", or a placeholder.
  [[nodiscard]] const Stacks& stacks() const { return *stacks_; }

 private:
  const Stacks* stacks_;
  std::vector<std::optional<FrameId>> chosen_;
};

bool is_python(const Frame& frame);

struct Fragmentation {
  std::int64_t free_bytes = 0;  // Reserved but in no active block.
  std::int64_t largest_free_block = 0;
  std::int64_t stranded_bytes = 0;  // Free, but in segments that are partly in use.
  std::int64_t rounding_bytes = 0;  // In active blocks, beyond what was requested.
};

Fragmentation fragmentation_of(const DeviceSnapshot& state);

// False too if the only events are those that taking a snapshot adds.
bool has_history(const History& history);

// Caveats for the reader: missing or cut history, mismatches, estimates.
std::vector<std::string> notes_on(const History& history);

// A step or an annotation: the events from position `start` up to position `end`.
struct Span {
  std::string name;
  // A step's number, or which of the annotations of that name it is, from 1.
  std::int64_t number = 0;
  EventIndex start = 0;
  EventIndex end = 0;
};

// The ranges that the program marked with record_function or with metadata, by their start.
std::vector<Span> find_annotations(const History& history);

struct Steps {
  std::vector<Span> spans;  // In order. They do not overlap.
  bool annotated = false;   // Otherwise they were inferred from the stacks.
};

Steps find_steps(const History& history);

// Allocated bytes.
struct SpanMemory {
  std::int64_t at_start = 0;
  std::int64_t at_end = 0;
  Peak peak;
};

std::vector<SpanMemory> memory_in(const History& history, std::span<const Span> spans);

// The bytes allocated at a position, indexed by Category.
std::array<std::int64_t, kCategories> bytes_by_category(const History& history,
                                                        EventIndex position);

enum class Grouping { Stack, Frame, Stream, Pool, Category };

struct Holder {
  std::string label;
  StackId stack = kNoStack;  // Its largest, if grouped by stack, frame or category.
  std::int64_t bytes = 0;    // In active blocks.
  std::int64_t blocks = 0;
  std::int64_t reserved_bytes = 0;  // If grouped by stream or pool.
};

// Largest first. Only a state from replay has categories.
std::vector<Holder> holders(const DeviceSnapshot& state, Grouping grouping, const OwnFrames& own);

struct Change {
  std::string label;
  std::string callstack;
  std::int64_t before_bytes = 0;
  std::int64_t after_bytes = 0;
  std::int64_t before_blocks = 0;
  std::int64_t after_blocks = 0;
};

// The groups whose bytes differ between two files, largest difference first.
std::vector<Change> changes(const DeviceSnapshot& before, const OwnFrames& before_frames,
                            const DeviceSnapshot& after, const OwnFrames& after_frames,
                            Grouping grouping);

enum class Verdict { Full, Fragmented, HeldElsewhere, OutsideAllocator, TooLarge };
std::string_view name_of(Verdict verdict);

struct OutOfMemory {
  TraceEntry event;
  Totals totals;
  std::int64_t free_bytes = 0;                // Cached on the request's stream, in its pool.
  std::int64_t largest_free_block = 0;        // Of those.
  std::int64_t other_stream_bytes = 0;        // Cached on other streams.
  std::int64_t other_pool_bytes = 0;          // Cached in other pools and workspaces.
  std::int64_t pending_bytes = 0;             // Freed, but still in use on another stream.
  std::optional<std::int64_t> outside_bytes;  // A lower bound, unless the capacity was given.
  // A free block of the request's stream, pool and size class would hold it, or the memory that
  // the allocator gives back before it fails.
  bool fits = false;
  Verdict verdict = Verdict::Full;
  std::string explanation;
  std::string setting;  // "NAME=value", or empty if none would help.
  std::string advice;
  std::vector<Holder> holders;  // The largest few, by own frame.
  // Wholly free segments and pages, which count in none of the cached bytes above.
  std::int64_t releasable_bytes = 0;
};

// Each oom event, in order. `capacity` is the device's size, which snapshots do not record.
std::vector<OutOfMemory> diagnose_ooms(const History& history, const OwnFrames& own,
                                       std::optional<std::int64_t> capacity = std::nullopt);

// The same for a failure that the trace lacks: `request` bytes at the end, on the stream that
// holds the most, with nothing free on the device.
OutOfMemory diagnose_request(const History& history, const OwnFrames& own, std::int64_t request,
                             std::optional<std::int64_t> capacity = std::nullopt);

struct Leak {
  StackId stack = kNoStack;
  std::int64_t growth_bytes = 0;  // Gained during the trace and never given back.
  std::int64_t live_bytes = 0;
  std::int64_t rises = 0;  // The allocations that raised it for good.
  EventIndex first_event = 0;
  EventIndex last_event = 0;
};

// With fewer steps than this, finding no leak does not show that there is none.
inline constexpr std::size_t kStepsToRuleOutLeaks = 4;

// Stacks whose live bytes keep growing, in three steps or more, until the trace's end or its last
// failure. Largest first.
std::vector<Leak> find_leaks(const History& history);
std::vector<Leak> find_leaks(const History& history, const Steps& steps);

// Ways in which the final state contradicts itself. History has the trace's mismatches.
std::vector<std::string> find_inconsistencies(const DeviceSnapshot& state);

}  // namespace npukit::snapshot
