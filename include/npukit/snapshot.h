// PyTorch allocator snapshots: what they hold, and how to read one. Sizes are bytes.
#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "npukit/error.h"

namespace npukit::snapshot {

// A record as PyTorch writes it. The from_dict functions throw nlohmann::json::exception if a
// field has the wrong type.
using Dict = nlohmann::ordered_json;

using FrameId = std::uint32_t;
using StackId = std::uint32_t;
inline constexpr StackId kNoStack = 0;

using PoolId = std::array<std::int64_t, 2>;  // (0, 0) is the default pool.
using EventIndex = std::int32_t;

// The device number of pinned host memory.
inline constexpr int kHost = -1;

struct Frame {
  std::string filename;
  std::int64_t line = -1;
  std::string name;
  bool unsigned_line = false;                // The file had `line` + 2^64, as C++ frames can.
  std::map<std::string, std::string> extra;  // The fx_* fields.

  static Frame from_dict(const Dict& dict);
  [[nodiscard]] Dict to_dict() const;
  [[nodiscard]] std::string text() const;  // "file:line name"
  auto operator<=>(const Frame&) const = default;
};

// Holds each distinct frame and each distinct stack once. Stacks are innermost first.
class Stacks {
 public:
  FrameId add_frame(Frame frame);
  StackId add_stack(std::span<const FrameId> frames);

  [[nodiscard]] const std::vector<Frame>& frames() const { return frames_; }
  [[nodiscard]] std::span<const FrameId> operator[](StackId stack) const { return stacks_[stack]; }
  [[nodiscard]] std::size_t size() const { return stacks_.size(); }

  // Lines of "file:line name", outermost first.
  [[nodiscard]] std::string callstack(StackId stack) const;

 private:
  struct Slot {
    std::uint32_t hash = 0;
    StackId stack = kNoStack;
  };

  void grow_table();

  std::vector<Frame> frames_;
  std::vector<std::vector<FrameId>> stacks_{1};
  std::unordered_multimap<std::uint64_t, FrameId> frames_by_hash_;
  std::vector<Slot> stacks_by_hash_;  // Open addressing; a power of two, at most half full.
};

// The first eight have MindStudio's codes.
enum class Action : std::uint8_t {
  SegmentMap,
  SegmentUnmap,
  SegmentAlloc,
  SegmentFree,
  Alloc,
  FreeRequested,
  FreeCompleted,
  WorkspaceSnapshot,
  Oom,
  Snapshot,
  Free,
  UserDefined,
  Unknown,
};
std::string_view name_of(Action action);
Action action_named(std::string_view name);

// The fields that most events lack or share.
struct EventDetails {
  std::string action;  // Only for Action::Unknown.
  std::optional<PoolId> pool_id;
  std::optional<std::string> compile_context;
  std::optional<std::string> user_metadata;
  std::optional<std::string> category;  // PyTorch's profiler writes it.
};

// What the records of one file share, and refer to by number.
struct Tables {
  Stacks stacks;
  std::vector<EventDetails> details{1};
};

struct TraceEntry {
  std::int64_t addr = -1;  // An oom has none.
  std::int64_t size = 0;   // For blocks, as requested.
  std::int64_t stream = 0;
  std::int64_t device_free = -1;  // Only an oom has it.
  std::int64_t time_us = -1;
  EventIndex idx = -1;
  StackId frames = kNoStack;
  std::uint32_t details = 0;
  Action action = Action::Unknown;

  static TraceEntry from_dict(const Dict& dict, Tables& tables);
  [[nodiscard]] Dict to_dict(const Tables& tables) const;
  [[nodiscard]] std::string_view action_name(const Tables& tables) const;
  [[nodiscard]] std::string get_callstack(const Tables& tables) const {
    return tables.stacks.callstack(frames);
  }
  bool operator==(const TraceEntry&) const = default;
};

enum class BlockState : std::int8_t { Inactive = -1, ActivePendingFree = 0, ActiveAllocated = 1 };
std::string_view name_of(BlockState state);
std::optional<BlockState> state_named(std::string_view name);

// What a block is for.
enum class Category : std::uint8_t {
  Weights,
  Gradients,
  OptimizerState,
  Activations,
  KvCache,
  Temporary,
  Unknown,
};
inline constexpr std::size_t kCategories = static_cast<std::size_t>(Category::Unknown) + 1;
std::string_view name_of(Category category);

struct Block {
  std::int64_t size = 0;
  std::int64_t requested_size = 0;
  std::int64_t address = -1;
  BlockState state = BlockState::Inactive;
  StackId frames = kNoStack;
  // The address of its segment, which unlike a pointer survives copying. -1 if it has none.
  std::int64_t segment_ptr = -1;
  std::optional<EventIndex> alloc_event_idx;
  std::optional<EventIndex> free_event_idx;
  Category category = Category::Unknown;  // Only replay sets it.

  static Block from_dict(const Dict& dict, Tables& tables);
  static Block build_from_event(const TraceEntry& event);
  [[nodiscard]] Dict to_dict(const Tables& tables) const;
  [[nodiscard]] bool valid_sub_block(std::int64_t addr, std::int64_t bytes) const {
    return address <= addr && addr + bytes <= address + size;
  }
  bool operator==(const Block&) const = default;
};

enum class SegmentType : std::uint8_t { Small, Large };
std::string_view name_of(SegmentType type);

struct Segment {
  std::int64_t address = -1;
  std::int64_t total_size = 0;
  std::int64_t stream = 0;
  SegmentType segment_type = SegmentType::Large;
  std::int64_t allocated_size = 0;
  std::int64_t active_size = 0;
  std::int64_t requested_size = 0;
  std::vector<Block> blocks;
  int device = 0;
  StackId frames = kNoStack;
  bool is_expandable = false;
  bool is_workspace = false;  // Of torch_npu's workspace allocator. Only replay sets it.
  PoolId segment_pool_id{};
  std::optional<EventIndex> alloc_or_map_event_idx;
  std::optional<EventIndex> free_or_unmap_event_idx;

  static Segment from_dict(const Dict& dict, Tables& tables, bool ignore_inactive_blocks = false);
  // The type is inferred from the size.
  static Segment build_from_event(const TraceEntry& event, bool with_inactive_block = false,
                                  int device = 0);
  [[nodiscard]] Dict to_dict(const Tables& tables) const;
  // The block that contains the address, or -1.
  [[nodiscard]] std::ptrdiff_t find_block_idx_by_block_addr(std::int64_t addr) const;
  bool operator==(const Segment&) const = default;
};

struct DeviceSnapshot {
  int device = 0;
  std::vector<Segment> segments;  // By (address, stream).
  std::deque<TraceEntry> trace_entries;
  std::int64_t total_reserved = 0;
  std::int64_t total_allocated = 0;
  std::int64_t total_activated = 0;

  static DeviceSnapshot from_dict(const Dict& dict, int device, Tables& tables,
                                  bool ignore_inactive_blocks = false);
  [[nodiscard]] Dict to_dict(const Tables& tables) const;
  // Sorts the segments, sums their sizes and numbers the events.
  void recount();
  // The segment that contains the address, or -1.
  [[nodiscard]] std::ptrdiff_t find_segment_idx_by_addr(
      std::int64_t addr, std::optional<std::int64_t> stream = std::nullopt) const;
};

struct Annotation {
  std::string name;
  bool start = false;
  int device = 0;
  std::int64_t time_us = 0;
};

struct Snapshot {
  Tables tables;
  std::vector<DeviceSnapshot> devices;  // Those with segments or events, in order.
  std::vector<Annotation> annotations;
  std::string allocator_settings;      // As JSON text. Empty if the file has none.
  std::optional<DeviceSnapshot> host;  // Pinned host memory, if the file records any.

  // kHost finds `host`.
  [[nodiscard]] const DeviceSnapshot* find_device(int device) const;
};

using OnProgress = std::function<void(std::size_t done, std::size_t total)>;

inline constexpr std::uint64_t kDefaultMaxUnpacked = std::uint64_t{4} << 30;

// Reads a pickle (protocols 2 to 5) or JSON, plain or gzipped. Nothing in it is ever executed.
// A file that is no snapshot, or is damaged, gives ErrorCode::Corrupt. So does gzip data that
// unpacks to more than `max_unpacked` bytes, or whose records take over a quarter of that in
// memory. `encoding` is that of JSON with no byte order mark, by iconv's name; empty for UTF-8.
Result<Snapshot> load(const std::string& path, const OnProgress& on_progress = {},
                      std::uint64_t max_unpacked = kDefaultMaxUnpacked,
                      const std::string& encoding = {});
Result<Snapshot> parse(std::string_view content, std::uint64_t max_unpacked = kDefaultMaxUnpacked,
                       const std::string& encoding = {});

}  // namespace npukit::snapshot
