// Damaged files, full disks and kills.
#include <sched.h>
#include <sys/mount.h>
#include <sys/resource.h>

#include <array>
#include <random>

#include "disk/fixture.h"
#include "store/tiers/disk/backend/format.h"

namespace npukit::store {
namespace {

using test::eventually;
using test::failed_with;
using test::succeeded;

constexpr std::size_t kRecordedSize = 8 * kKiB;

void flip(const std::string& path, std::size_t offset) {
  std::string bytes = contents_of(path);
  bytes.at(offset) = static_cast<char>(bytes.at(offset) ^ 0x10);
  write_file(path, bytes);
}

// Two segments of 8 values each, and a note.
class Damage : public DiskTest {
 protected:
  void SetUp() override {
    for (const int first : {0, 8}) {
      reopen();
      // One at a time, since two stagers could swap their places.
      for (int i = first; i < first + 8; ++i) put_settled(i, i + 1, kRecordedSize);
    }
    ASSERT_TRUE(succeeded(tier->set_notes("note 7")));
    drop_memory();
  }
};

TEST_F(Damage, FoundOnReadingCostsOnlyTheValuesConcerned) {
  flip(files(".values")[0], kRecordedSize + 5);
  flip(files(".keys")[0], 4 * disk::kRecordBytes + 60);
  ASSERT_EQ(truncate(files(".values")[1].c_str(), 6 * kRecordedSize - 1), 0);
  EXPECT_EQ(count_readable(0, 16, kRecordedSize), 11);
  EXPECT_EQ(tier->stats().damaged, 5U);
  EXPECT_EQ(announced(), 11U);
  put_settled(16, 20, kRecordedSize);
  reopen();
  EXPECT_EQ(tier->stats().objects, 15U);
  EXPECT_EQ(count_readable(0, 20, kRecordedSize), 15);
}

TEST_F(Damage, SparesTheNeighboursInABatch) {
  flip(files(".values")[0], 2 * kRecordedSize);
  ASSERT_EQ(truncate(files(".values")[0].c_str(), 7 * kRecordedSize + 512), 0);
  std::vector<std::string> names(16);
  for (int i = 0; i < 16; ++i) names[i] = key(i);
  const auto held =
      tier->hold(std::vector<std::string_view>(names.begin(), names.end()), Purpose::Read);
  for (int i = 0; i < 16; ++i) {
    EXPECT_TRUE(i == 2 || i == 7 ? !held[i]
                                 : held[i] && bytes_of(*held[i]) == make_value(i, kRecordedSize))
        << i;
  }
}

TEST_F(Damage, ShortFilesKeepTheirWholeValues) {
  tier.reset();
  ASSERT_EQ(truncate(files(".values")[0].c_str(), 3 * kRecordedSize + 1), 0);
  ASSERT_EQ(truncate(files(".keys")[1].c_str(), 5 * disk::kRecordBytes + 9), 0);
  reopen();
  EXPECT_EQ(tier->stats().objects, 8U);
  EXPECT_EQ(count_readable(0, 16, kRecordedSize), 8);
}

TEST_F(Damage, WritingGoesOnWhenTheCurrentSegmentIsDeleted) {
  unlink(files(".values")[1].c_str());
  put_settled(16, 20, kRecordedSize);
  drop_memory();
  EXPECT_EQ(count_readable(0, 20, kRecordedSize), 12);
}

TEST_F(Damage, ToAnyOnePlaceBringsNothingBackAndKeepsTheNotes) {
  ASSERT_TRUE(succeeded(remove(key(0))));
  memory.put(key(1), "replaced");
  tier.reset();
  std::map<std::string, std::string> saved;
  for (const std::string& path : files()) saved[path] = contents_of(path);
  std::mt19937 random(1);
  for (const auto& [path, bytes] : saved) {
    for (int way = 0; way < 6; ++way) {
      SCOPED_TRACE(path + ", way " + std::to_string(way));
      if (way == 0) unlink(path.c_str());
      if (way == 1) write_file(path, bytes.substr(0, bytes.size() / 2));
      if (way == 2) write_file(path, make_value(0, bytes.size() + 100));
      if (way > 2 && !bytes.empty()) flip(path, random() % bytes.size());
      reopen();
      EXPECT_EQ(tier->notes(), "note 7");
      EXPECT_FALSE(describe(key(0)));
      EXPECT_EQ(get(key(1)).value_or("replaced"), "replaced");
      EXPECT_GE(count_readable(2, 16, kRecordedSize), way > 2 ? 13 : 6);
      tier.reset();
      for (const auto& [name, original] : saved) write_file(name, original);
    }
  }
}

TEST_F(Damage, ARecordThatReadsBadlyOnceNeverComesBack) {
  tier.reset();
  flip(files(".keys")[0], 0);
  reopen();
  tier.reset();
  flip(files(".keys")[0], 0);
  reopen();
  EXPECT_EQ(tier->stats().objects, 15U);
}

TEST_F(Damage, AValueThatLooksLikeRecordsIsOnlyAValue) {
  const std::string records = contents_of(files(".keys")[0]) + contents_of(files(".keys")[1]);
  ASSERT_TRUE(succeeded(clear()));
  memory.put("records", records);
  reopen();
  EXPECT_EQ(tier->stats().objects, 1U);
  EXPECT_TRUE(get("records") == records);
  write_file(files(".keys")[0], records);
  reopen();
  EXPECT_EQ(tier->stats().objects, 0U);
}

class Full : public DiskTest {
 protected:
  void ride_out(const std::function<void()>& fill, const std::function<void()>& relieve) {
    open();
    put_settled(0, 8, kRecordedSize);
    fill();
    for (int i = 8; i < 12; ++i) memory.put(key(i), make_value(i, kRecordedSize));
    EXPECT_TRUE(failed_with(act(Action::Evict, key(8)), ErrorCode::NoSpace, options.folder));
    EXPECT_TRUE(memory.has(key(8)));
    EXPECT_GT(tier->stats().write_errors, 0U);
    EXPECT_TRUE(succeeded(remove(key(0))));
    EXPECT_TRUE(succeeded(tier->set_notes("note 3")));
    relieve();
    settle();
    reopen();
    EXPECT_FALSE(describe(key(0)));
    EXPECT_EQ(count_readable(1, 12, kRecordedSize), 11);
    EXPECT_EQ(tier->notes(), "note 3");
    tier.reset();
  }
};

TEST_F(Full, FileSystemLosesNothingAndWritingResumes) {
  RUN_IN_CHILD({
    if (unshare(CLONE_NEWNS) != 0 ||
        mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0 ||
        mount("tmpfs", root.c_str(), "tmpfs", 0, "size=1m") != 0) {
      _exit(test::Child::kSkipped);
    }
    const std::string filler = root + "/filler";
    ride_out([&] { EXPECT_ANY_THROW(write_file(filler, make_value(0, kMiB))); },
             [&] { unlink(filler.c_str()); });
  });
}

TEST_F(Full, FileSizeLimitLosesNothingAndWritingResumes) {
  RUN_IN_CHILD({
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit tight{kRecordedSize / 2, usual.rlim_max};
    ride_out([&] { setrlimit(RLIMIT_FSIZE, &tight); }, [&] { setrlimit(RLIMIT_FSIZE, &usual); });
  });
}

using Kill = RealDisk;

TEST_F(Kill, InMidWriteLosesOnlyWhatWasUnfinished) {
  // What the last finished call promised for each key: a version, absence, or nothing.
  constexpr int kKeys = 24;
  constexpr int kAbsent = 0;
  constexpr int kOpen = -1;
  struct Promises {
    std::array<std::atomic<int>, kKeys> versions;
    std::atomic<int> steps;
  };
  const auto promised = test::share_with_children<Promises>();
  const auto value = [](int version) { return make_value(version, version * 7919 % 200'000 + 8); };
  options.bytes = 512 * kMiB;
  std::mt19937 random(1);
  for (int round = 0; round < 15; ++round) {
    const int target = promised->steps + 1 + static_cast<int>(random() % 12);
    test::Child agent([&] {
      open();
      while (true) {
        const int version = ++promised->steps;
        const int number = static_cast<int>(random() % kKeys);
        memory.put(key(kKeys + version), value(version));  // Keeps the writer busy.
        promised->versions[number] = kOpen;
        if (version % 4 == 0) {
          std::ignore = remove(key(number));
          promised->versions[number] = kAbsent;
        } else {
          memory.put(key(number), value(version));
          test::must(act(Action::Evict, key(number)));
          promised->versions[number] = version;
        }
      }
    });
    ASSERT_TRUE(eventually([&] { return promised->steps >= target; }));
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    ASSERT_EQ(agent.kill(), test::Child::kKilled);

    reopen();
    for (int number = 0; number < kKeys; ++number) {
      const int version = promised->versions[number];
      const auto bytes = get(key(number));
      if (version == kOpen) continue;
      EXPECT_TRUE(version == kAbsent ? !bytes : bytes == value(version)) << key(number);
    }
    for (int version = std::max(target - 20, 1); version <= promised->steps; ++version) {
      EXPECT_TRUE(get(key(kKeys + version)).value_or(value(version)) == value(version));
    }
    EXPECT_EQ(tier->stats().damaged, 0U);
    tier.reset();
    drop_memory();
  }
}

}  // namespace
}  // namespace npukit::store
