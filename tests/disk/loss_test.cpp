// Files and folders that go while the tier runs.
#include <sched.h>
#include <sys/mount.h>

#include <filesystem>

#include "disk/fixture.h"

namespace npukit::store {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLostSize = 8 * kKiB;

// Keys 0 to 3 are on disk alone, and 4 to 7 in memory too.
class Loss : public DiskTest {
 protected:
  void fill() {
    options.keys_in_memory = [] {
      return std::vector<std::string>{key(4), key(5), key(6), key(7)};
    };
    open();
    put_settled(0, 4, kLostSize);
    drop_memory();
    put_settled(4, 8, kLostSize);
    ASSERT_TRUE(test::succeeded(tier->set_notes("note 7")));
  }

  [[nodiscard]] std::vector<std::function<void()>> mishaps() const {
    const auto delete_files = [this](std::string_view suffix) {
      for (const std::string& file : files(suffix)) fs::remove(file);
    };
    return {
        [=] { delete_files(""); },
        [=] { delete_files(".keys"); },
        [=] { delete_files(".values"); },
        [this] { fs::resize_file(files(".values").at(0), 0); },
        [this] {
          const std::string file = files(".values").at(0);
          write_file(file, std::string(fs::file_size(file), '\0'));
        },
        [this] { fs::remove_all(options.folder); },
        [this] { fs::rename(options.folder, root + "/moved"); },
    };
  }

  void start_anew() {
    tier.reset();
    drop_memory();
    fs::remove_all(options.folder);
    fs::remove_all(root + "/moved");
    fill();
  }
};

TEST_F(Loss, WhatEvictCallsSavedIsOnDisk) {
  for (const auto& mishap : mishaps()) {
    start_anew();
    mishap();
    for (int i = 4; i < 8; ++i) EXPECT_TRUE(test::succeeded(act(Action::Evict, key(i))));
    reopen();
    EXPECT_EQ(count_readable(4, 8, kLostSize), 4);
    EXPECT_EQ(tier->notes(), "note 7");
  }
}

TEST_F(Loss, EvictDoesNotVouchForAValueThatHasGone) {
  for (const auto& mishap : mishaps()) {
    start_anew();
    mishap();
    EXPECT_TRUE(test::failed_with(act(Action::Evict, key(0)), ErrorCode::NotFound));
    EXPECT_FALSE(describe(key(0)));
    EXPECT_EQ(tier->stats().state, DiskState::Recovered);
  }
}

TEST_F(Loss, IsNoticedUnaskedAndWhatMemoryHasIsWrittenAgain) {
  fill();
  mishaps().front()();
  ASSERT_TRUE(test::eventually([&] { return tier->stats().writes == 12; }));
  EXPECT_GT(tier->stats().losses, 0U);
  EXPECT_EQ(announced(), 4U);
  EXPECT_TRUE(test::failed_with(DiskBackend::open(options, memory), ErrorCode::Busy));
  reopen();
  EXPECT_EQ(count_readable(0, 8, kLostSize), 4);
}

TEST_F(Loss, OfTheLockAloneCostsNoValue) {
  fill();
  fs::remove(options.folder + "/npukit.lock");
  EXPECT_TRUE(test::succeeded(act(Action::Evict, key(4))));
  EXPECT_EQ(count_readable(0, 8, kLostSize), 8);
  EXPECT_EQ(tier->stats().losses, 0U);
  EXPECT_TRUE(test::failed_with(DiskBackend::open(options, memory), ErrorCode::Busy));
}

TEST_F(Loss, AnOlderCopyOfTheFolderBringsNoRemovedKeyBack) {
  fill();
  fs::copy(options.folder, root + "/backup");
  ASSERT_TRUE(test::succeeded(remove(key(0))));
  fs::rename(options.folder, root + "/moved");
  fs::copy(root + "/backup", options.folder);
  EXPECT_TRUE(test::succeeded(act(Action::Evict, key(4))));
  reopen();
  EXPECT_FALSE(describe(key(0)));
  EXPECT_EQ(count_readable(4, 5, kLostSize), 1);
  options.folder = root + "/moved";
  reopen();
  EXPECT_EQ(tier->stats().objects, 0U);
}

TEST_F(Loss, AnotherAgentThatTakesTheFolderKeepsItsFiles) {
  fill();
  DiskOptions theirs{.folder = root + "/theirs", .bytes = options.bytes};
  Memory other_memory;
  const auto other = test::must(DiskBackend::open(theirs, other_memory));
  fs::rename(options.folder, root + "/moved");
  fs::create_directory_symlink(theirs.folder, options.folder);
  EXPECT_TRUE(test::failed_with(act(Action::Evict, key(4)), ErrorCode::System, options.folder));
  EXPECT_TRUE(memory.has(key(4)));
  EXPECT_EQ(tier->stats().state, DiskState::Missing);
  EXPECT_EQ(files(".state").size(), 2U);
  EXPECT_TRUE(test::succeeded(remove(key(5))));
  EXPECT_TRUE(test::succeeded(clear()));
}

TEST_F(Loss, TheFileSystemBelowAnUnmountIsNotFilled) {
  if (unshare(CLONE_NEWNS) != 0) GTEST_SKIP() << "it needs a mount namespace";
  ASSERT_EQ(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), 0);
  const std::string mount_point = root + "/mount";
  fs::create_directory(mount_point);
  const auto mount_disk = [&](const char* size) {
    return mount("disk", mount_point.c_str(), "tmpfs", 0, size);
  };
  memory.limit = kMiB;
  options.bytes = 4 * kMiB;
  options.folder = mount_point + "/cache";
  ASSERT_EQ(mount_disk("size=2M"), 0);
  ASSERT_EQ(mount_disk("size=8M"), 0);
  fill();

  ASSERT_EQ(umount2(mount_point.c_str(), MNT_DETACH), 0);
  EXPECT_TRUE(test::failed_with(act(Action::Evict, key(4)), ErrorCode::System, options.folder));
  EXPECT_EQ(tier->stats().state, DiskState::Missing);
  EXPECT_TRUE(test::succeeded(tier->set_notes("note 8")));
  EXPECT_TRUE(fs::is_empty(mount_point));

  ASSERT_EQ(mount_disk("size=8M"), 0);
  ASSERT_TRUE(test::eventually([&] { return tier->stats().writes == 12; }));
  EXPECT_EQ(tier->stats().state, DiskState::Recovered);
  reopen();
  EXPECT_EQ(count_readable(0, 8, kLostSize), 4);
  EXPECT_EQ(tier->notes(), "note 8");
  tier.reset();
  while (umount2(mount_point.c_str(), MNT_DETACH) == 0) continue;
}

}  // namespace
}  // namespace npukit::store
