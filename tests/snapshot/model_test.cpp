// The C++ interface. The reader, the analyses and the exports are tested from Python.
#include <nlohmann/json.hpp>

#include "npukit/snapshot_replay.h"
#include "support/results.h"

namespace npukit::snapshot {
namespace {

constexpr std::string_view kFile = R"({
  "segments": [{"device": 1, "address": 4096, "total_size": 2097152, "segment_pool_id": [0, 2],
    "blocks": [{"size": 512, "state": "active_allocated", "history": [{"real_size": 9}]},
               {"size": 2096640, "state": "inactive"}]}],
  "device_traces": [[], [
    {"action": "segment_alloc", "addr": 4096, "size": 2097152},
    {"action": "alloc", "addr": 4096, "size": 9, "frames": [
      {"filename": "in.py", "line": 2, "name": "f"}, {"filename": "out.py", "line": 1, "name": "g"}]},
    {"action": "alloc", "addr": 4608, "size": 600},
    {"action": "free", "addr": 4608, "size": 600},
    {"action": "oom", "size": 4194304, "device_free": 7}]]})";

TEST(Entities, ReadTheSameFromTextAndFromRecords) {
  Snapshot file = test::must(parse(kFile));
  const DeviceSnapshot& read = file.devices.at(0);
  for (const Dict& dict : {Dict::parse(kFile), read.to_dict(file.tables)}) {
    const DeviceSnapshot built = DeviceSnapshot::from_dict(dict, 1, file.tables);
    EXPECT_EQ(built.segments, read.segments);
    EXPECT_EQ(built.trace_entries, read.trace_entries);
  }
  EXPECT_EQ(read.trace_entries[1].get_callstack(file.tables), "out.py:1 g\nin.py:2 f");
  EXPECT_EQ(read.trace_entries[4].device_free, 7);
  EXPECT_EQ(read.segments[0].find_block_idx_by_block_addr(4608), 1);
  EXPECT_EQ(read.segments[0].find_block_idx_by_block_addr(4095), -1);
  EXPECT_TRUE(DeviceSnapshot::from_dict(Dict::parse(kFile), 2, file.tables).trace_entries.empty());
}

TEST(Entities, FindASegmentAmongOverlappingOnes) {
  const DeviceSnapshot device{.segments = {{.address = 0, .total_size = 100, .stream = 1},
                                           {.address = 10, .total_size = 10, .stream = 2}}};
  EXPECT_EQ(device.find_segment_idx_by_addr(50), 0);
  EXPECT_EQ(device.find_segment_idx_by_addr(15, 1), 0);
  EXPECT_EQ(device.find_segment_idx_by_addr(15, 2), 1);
  EXPECT_EQ(device.find_segment_idx_by_addr(50, 2), -1);
}

TEST(Replay, CallsHooksUntilOneStopsIt) {
  const Snapshot file = test::must(parse(kFile));
  const History history(file, file.devices.at(0));
  Replay replay(history);
  std::vector<std::int64_t> allocated;
  const auto note = [&](const TraceEntry& event, const Replay& now) {
    allocated.push_back(now.totals().allocated);
    return event.idx > 1;
  };
  EXPECT_FALSE(replay.rewind(0, {.post_undo_event = note}));
  EXPECT_EQ(allocated, (std::vector<std::int64_t>{512, 1536, 512, 0}));
  EXPECT_EQ(replay.state().segments.at(0).blocks.size(), 1U);
  EXPECT_EQ(history.mismatch_count, 0U);
}

}  // namespace
}  // namespace npukit::snapshot
