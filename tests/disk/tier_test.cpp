#include <sys/stat.h>

#include <latch>

#include "disk/fixture.h"

namespace npukit::store {
namespace {

using test::eventually;
using test::failed_with;
using test::succeeded;

constexpr std::size_t kValueSize = 64 * kKiB;

using Disk = DiskTest;

TEST_F(RealDisk, ValuesOfAnySizeSurviveARestart) {
  const std::vector<std::size_t> sizes{0, 1, 4095, 4096, 4097, kMiB, kMiB + 1, 9 * kMiB + 5};
  memory.limit = 16 * kMiB;
  options.staging_bytes = 8 * kMiB;  // The last exceeds that, and a segment.
  for (const int way : {0, 1, 2, 3}) {
    memory.aligned = way % 2 == 0;
    options.direct = way < 2;
    reopen();
    const auto name = [&](std::size_t size) {
      return std::to_string(size) + std::string(240, '\0');
    };
    for (const std::size_t size : sizes) ASSERT_TRUE(memory.put(name(size), make_value(way, size)));
    reopen();
    EXPECT_EQ(announced(), sizes.size());
    for (const std::size_t size : sizes) {
      const CopyInfo copy = describe(name(size)).value();
      EXPECT_TRUE((copy == CopyInfo{size, 0, TierKind::Disk, copy.put_at})) << size;
      EXPECT_TRUE(get(name(size)) == make_value(way, size)) << size;
      EXPECT_EQ(describe(name(size))->tier, TierKind::Memory);
    }
    settle();
    EXPECT_EQ(tier->stats().writes, 0U);
    EXPECT_EQ(tier->stats().reads, sizes.size());
    EXPECT_EQ(tier->stats().used_bytes, folder_bytes());
  }
}

TEST_F(Disk, EvictAndPrefetchMoveAValue) {
  memory.limit = options.bytes;  // Nothing is old enough to be written by itself.
  open();
  memory.put("a", "bytes");
  EXPECT_TRUE(succeeded(act(Action::Evict, "a")));
  EXPECT_FALSE(memory.has("a"));
  EXPECT_EQ(tier->stats().writes, 1U);
  EXPECT_TRUE(succeeded(act(Action::Evict, "a")));
  EXPECT_TRUE(succeeded(act(Action::Prefetch, "a")));
  EXPECT_TRUE(memory.has("a"));
  EXPECT_TRUE(succeeded(act(Action::Prefetch, "a")));
  EXPECT_TRUE(succeeded(act(Action::Evict, "a")));
  EXPECT_EQ(tier->stats().writes, 1U);
  EXPECT_EQ(get("a"), "bytes");
  for (const Action action : {Action::Evict, Action::Prefetch, Action::Remove}) {
    EXPECT_TRUE(failed_with(act(action, "absent"), ErrorCode::NotFound));
  }
}

TEST_F(Disk, AValueLargerThanTheDiskStaysInMemory) {
  options.bytes = kMiB;
  open();
  memory.put("small", "bytes");
  ASSERT_TRUE(succeeded(act(Action::Evict, "small")));
  memory.put("large", make_value(0, kMiB));
  EXPECT_TRUE(failed_with(act(Action::Evict, "large"), ErrorCode::NoSpace, options.folder));
  EXPECT_TRUE(memory.has("large"));
  EXPECT_EQ(get("small"), "bytes");
}

TEST_F(Disk, ABatchLargerThanMemoryIsHeldInBuffers) {
  memory.limit = 4 * kValueSize;
  options.overflow_bytes = 10 * kValueSize;
  open();
  put_settled(0, 16, kValueSize);
  reopen();
  std::vector<std::string> names;
  for (int i = 0; i <= 16; ++i) names.push_back(key(i % 16));
  const std::vector<std::string_view> keys(names.begin(), names.end());
  for (int round = 0; round < 2; ++round) {
    drop_memory();
    const auto held = tier->hold(keys, Purpose::Read);
    for (int i = 0; i < 14; ++i) {
      ASSERT_TRUE(held[i] && bytes_of(*held[i]) == make_value(i, kValueSize)) << i;
      EXPECT_EQ(held[i]->serial >> 63, i < 4 ? 0U : 1U);
    }
    EXPECT_NE(held[4]->serial, held[5]->serial);
    EXPECT_FALSE(held[14]);
    EXPECT_TRUE(held[16]);
    EXPECT_TRUE(failed_with(act(Action::Prefetch, key(15)), ErrorCode::NoSpace));
  }
}

TEST_F(Disk, APutWithOtherBytesReplacesTheCopyAndOneWithTheSameDoesNot) {
  open();
  memory.put("a", "old");
  memory.put("b", "same");
  reopen();
  memory.put("a", "new");
  memory.put("b", "same");
  settle();
  EXPECT_EQ(tier->stats().writes, 1U);
  reopen();
  EXPECT_EQ(get("a"), "new");
  EXPECT_EQ(get("b"), "same");
}

TEST_F(Disk, AReplacementThatLeftMemoryUnseenTakesTheOldCopyAlong) {
  open();
  memory.put("a", "old");
  reopen();
  tier->stored("a", {3, 1000, TierKind::Memory, memory.clock.tick()});
  EXPECT_FALSE(get("a"));
  settle();
  EXPECT_EQ(tier->stats().missed, 1U);
  reopen();
  EXPECT_FALSE(get("a"));
}

TEST_F(Disk, AValueThatLeavesMemoryJustAfterTheAgentsRestartKeepsItsCopy) {
  open();
  memory.put("a", "bytes");
  const CopyInfo in_memory = *describe("a");
  reopen();
  tier->stored("a", in_memory);
  settle();
  EXPECT_EQ(get("a"), "bytes");
}

TEST_F(Disk, ARestoredValueThatIsReportedLateKeepsItsCopy) {
  open();
  memory.put("a", "bytes");
  reopen();
  memory.feed = nullptr;
  ASSERT_TRUE(get("a"));
  const CopyInfo restored = *describe("a");
  drop_memory();
  tier->stored("a", restored);
  settle();
  EXPECT_EQ(get("a"), "bytes");
}

TEST_F(Disk, RemovalsOutlastARestart) {
  open();
  put_settled(0, 4, kValueSize);
  EXPECT_TRUE(succeeded(remove(key(0))));
  EXPECT_TRUE(
      succeeded(tier->forget({{Removal::of_key(Digest::of(key(1)), memory.clock.tick())}})));
  EXPECT_FALSE(memory.has(key(0)));
  EXPECT_TRUE(memory.has(key(1)));
  reopen();
  EXPECT_EQ(count_readable(0, 2, kValueSize), 0);
  EXPECT_TRUE(succeeded(remove(key(2))));
  EXPECT_EQ(count_readable(0, 4, kValueSize), 1);
  EXPECT_TRUE(succeeded(tier->forget({{Removal::of_everything(memory.clock.tick())}})));
  EXPECT_TRUE(memory.has(key(3)));
  EXPECT_TRUE(files(".values").empty());
  EXPECT_EQ(announced(), 0U);
}

TEST_F(Disk, ARemovalWinsOverAWriteUnderWay) {
  for (const Removal::Of what :
       {Removal::Of::Key, Removal::Of::Namespace, Removal::Of::Everything}) {
    std::latch removed(1);
    memory.after_internal_hold = [&] {
      EXPECT_TRUE(succeeded(remove("a", what)));
      removed.count_down();
    };
    open();
    memory.put("a", "bytes");
    removed.wait();
    reopen();
    EXPECT_FALSE(describe("a"));
    tier.reset();
  }
}

TEST_F(Disk, ARemovalWinsOverAReadUnderWay) {
  open();
  for (const Removal::Of what :
       {Removal::Of::Key, Removal::Of::Namespace, Removal::Of::Everything}) {
    memory.put("a", "bytes");
    ASSERT_TRUE(succeeded(act(Action::Evict, "a")));
    memory.after_reserve = [&] { EXPECT_TRUE(succeeded(remove("a", what))); };
    EXPECT_FALSE(get("a"));
    EXPECT_FALSE(describe("a"));
    EXPECT_EQ(tier->stats().damaged, 0U);
  }
}

TEST_F(Disk, WhatWasReadUnderARevokedPinIsReadAgain) {
  // The stager asks before it reads, after the checksum, and after the copy.
  for (int reads = 0; reads < 3; ++reads) {
    const std::string value = make_value(reads, kValueSize);
    std::atomic<int> holds{0};
    memory.before_staging = [&](Held& held, std::span<const Piece> pieces) {
      if (holds++ > 0) return;
      // The step before the answer that tells of the revocation reads another value's bytes.
      held.is_revoked = [&, pieces, asked = 0]() mutable {
        const int left = reads - asked++;
        scatter(pieces, (left == 1 ? make_value(99, kValueSize) : value).data());
        return left == 0;
      };
    };
    open();
    memory.put(key(reads), value);
    settle();
    EXPECT_EQ(holds, 2);
    EXPECT_EQ(tier->stats().missed, 0U);
    reopen();
    EXPECT_EQ(count_readable(reads, reads + 1, kValueSize), 1);
    tier.reset();
  }
}

TEST_F(Disk, AStalledWriterHoldsNoPinAndStagedValuesCanBeRead) {
  options.bytes = kMiB;
  memory.limit = 4 * kValueSize;
  std::atomic<bool> stalled{false};
  std::latch resume(1);
  // The writer asks about the oldest segment's keys before it drops them.
  memory.before_describe = [&, tester = std::this_thread::get_id()] {
    if (std::this_thread::get_id() == tester) return;
    stalled = true;
    resume.wait();
  };
  open();
  for (int i = 0; i < 40; ++i) {
    EXPECT_TRUE(memory.put(key(i), make_value(i, kValueSize)));
    EXPECT_TRUE(eventually([&] { return announced() == i + 1U; }));
  }
  EXPECT_TRUE(eventually([&] { return stalled.load(); }));
  EXPECT_LT(tier->stats().writes, 16U);
  EXPECT_TRUE(eventually([&] { return memory.internal_pins == 0; }));
  EXPECT_EQ(count_readable(0, 40, kValueSize), 40);
  resume.count_down();
  tier.reset();
}

TEST_F(Disk, TheOldestGoFirstUnlessTheyAreReadOrInMemory) {
  options.bytes = 4 * kMiB;
  memory.limit = 8 * kValueSize;
  open();
  put_settled(0, 16, kValueSize);
  const std::string pinned = key(15);
  auto pin = memory.hold({{pinned}}, Purpose::Read);
  for (int i = 16; i < 160; i += 16) {
    ASSERT_EQ(count_readable(1, 2, kValueSize), 1) << i;
    put_settled(i, i + 16, kValueSize);
    EXPECT_LE(folder_bytes(), options.bytes);
  }
  EXPECT_EQ(announced(), tier->stats().objects);
  pin.clear();
  reopen();
  EXPECT_EQ(count_readable(1, 2, kValueSize), 1);
  EXPECT_EQ(count_readable(15, 16, kValueSize), 1);
  EXPECT_EQ(count_readable(0, 96, kValueSize), 2);
  EXPECT_EQ(count_readable(110, 160, kValueSize), 50);
}

TEST_F(Disk, RewritingEndsWhenMemoryHoldsMoreValuesThanTheDiskCan) {
  options.bytes = 256 * kKiB;
  memory.limit = 64 * kKiB;
  open();
  put_settled(0, 100, 1);
  EXPECT_LE(tier->stats().writes, 2 * 100 + 32U);
  EXPECT_LE(folder_bytes(), options.bytes);
}

TEST_F(Disk, ASmallDiskAddsToWhatMemoryHolds) {
  options.bytes = memory.limit = 64 * kValueSize;
  open();
  for (int i = 0; i < 128; ++i) {
    memory.put(key(i), make_value(i, kValueSize));
    ASSERT_TRUE(eventually([&] { return tier->stats().queued <= 36; }));
  }
  int found = 0;
  for (int i = 0; i < 128; ++i) found += describe(key(i)) ? 1 : 0;
  EXPECT_GE(found, 88);
  EXPECT_EQ(tier->stats().missed, 0U);
  reopen();  // A clean stop saves the young ones too.
  EXPECT_EQ(count_readable(100, 128, kValueSize), 28);
}

TEST_F(Disk, ItReopensWithAnotherSize) {
  open();
  put_settled(0, 100, kValueSize);
  options.bytes = 128 * kMiB;
  reopen();
  EXPECT_EQ(count_readable(0, 100, kValueSize), 100);
  options.bytes = kMiB;  // Less than one of its segments.
  memory.limit = 2 * kValueSize;
  reopen();
  EXPECT_LE(folder_bytes(), options.bytes);
  EXPECT_GE(count_readable(0, 100, kValueSize), 14);
  EXPECT_EQ(announced(), tier->stats().objects);
  settle();
  put_settled(100, 104, kValueSize);
  EXPECT_LE(folder_bytes(), options.bytes);
  EXPECT_GE(tier->stats().objects, 12U);
}

TEST_F(Disk, ASecondAgentIsRefusedByName) {
  open();
  EXPECT_TRUE(failed_with(DiskBackend::open(options, memory), ErrorCode::Busy, options.folder));
  const auto started = test::share_with_children<std::atomic<bool>>();
  const test::Child forked([&] {
    *started = true;
    pause();
  });
  reopen();
  EXPECT_TRUE(eventually([&] { return started->load(); }));
}

TEST_F(Disk, BadOptionsAreRefused) {
  EXPECT_TRUE(
      failed_with(DiskBackend::open({"", kGiB}, memory), ErrorCode::InvalidArgument, "folder"));
  EXPECT_TRUE(
      failed_with(DiskBackend::open({root, 1}, memory), ErrorCode::InvalidArgument, "256 KiB"));
  write_file(options.folder, "a file");
  EXPECT_TRUE(failed_with(DiskBackend::open(options, memory), ErrorCode::System, options.folder));
}

TEST_F(Disk, ANewerFormatIsRefusedAndLeftAlone) {
  mkdir(options.folder.c_str(), 0700);
  write_file(options.folder + "/npukit-v3-0000000000000001.state", "?");
  const auto opened = DiskBackend::open(options, memory);
  EXPECT_TRUE(
      failed_with(opened, ErrorCode::Incompatible, options.folder + " has format version 3"));
  EXPECT_EQ(files().size(), 1U);
}

TEST_F(Disk, ItsFilesArePrivateAndOthersAreLeftAlone) {
  open();
  put_settled(0, 1, kValueSize);
  struct stat status{};
  for (const std::string& path : files()) {
    stat(path.c_str(), &status);
    EXPECT_EQ(status.st_mode & 0777, 0600U) << path;
  }
  stat(options.folder.c_str(), &status);
  EXPECT_EQ(status.st_mode & 0777, 0700U);
  const std::vector<std::string> others{files(".keys")[0] + ".bak", options.folder + "/1.values",
                                        options.folder + "/npukit-v2-notes.txt"};
  for (const std::string& path : others) write_file(path, "mine");
  reopen();
  EXPECT_TRUE(succeeded(clear()));
  for (const std::string& path : others) EXPECT_EQ(contents_of(path), "mine");
}

}  // namespace
}  // namespace npukit::store
