// A folder of format version 1, written here as its documentation gave it.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "disk/fixture.h"
#include "store/tiers/disk/backend/format.h"

namespace {

// The process is killed before this many more of the calls below. 0 means never.
int calls_to_live = 0;

void count_call() {
  if (calls_to_live == 0) return;
  if (--calls_to_live == 0) raise(SIGKILL);
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" int fdatasync(int file) {
  count_call();
  return static_cast<int>(syscall(SYS_fdatasync, file));
}
extern "C" int fsync(int file) {
  count_call();
  return static_cast<int>(syscall(SYS_fsync, file));
}
extern "C" int unlinkat(int folder, const char* name, int flags) noexcept {
  count_call();
  return static_cast<int>(syscall(SYS_unlinkat, folder, name, flags));
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace npukit::store {
namespace {

class DiskMigration : public DiskTest {
 protected:
  static constexpr int kSegments = 3;
  static constexpr int kValues = 4 * kSegments;
  static constexpr std::size_t kBytes = 4096;

  // Key 5 was removed while no agent ran.
  void write_version_1() {
    std::filesystem::remove_all(options.folder);
    mkdir(options.folder.c_str(), 0700);
    for (std::uint64_t segment = 1; segment <= kSegments; ++segment) {
      std::string keys;
      std::string values;
      for (std::uint64_t slot = 0; slot < 4; ++slot) {
        const std::string name = key(static_cast<int>(4 * (segment - 1) + slot));
        const std::string value = make_value(4 * (segment - 1) + slot, kBytes);
        std::array<std::uint64_t, 40> record{
            1 | name.size() << 32, segment, slot,
            values.size(),         kBytes,  disk::checksum_of({{{value.data(), kBytes}}})};
        name.copy(reinterpret_cast<char*>(&record[7]), name.size());
        record.back() = XXH3_64bits(record.data(), 312);
        keys.append(reinterpret_cast<const char*>(record.data()), sizeof record);
        values += value;
      }
      const std::string stem = fmt::format("{}/npukit-v1-{:016x}", options.folder, segment);
      write_file(stem + ".keys", keys);
      write_file(stem + ".values", values);
    }
    write_file(options.folder + "/npukit-v1-0000000000000001.state", std::string(32, '\0'));
    const XXH128_hash_t removed = XXH3_128bits(key(5).data(), key(5).size());
    write_file(options.folder + "/npukit.removed",
               {reinterpret_cast<const char*>(&removed), sizeof removed});
  }
};

TEST_F(DiskMigration, AKillAtAnyStepLosesNothingAndBringsNothingBack) {
  int kills = 0;
  for (bool was_killed = true; was_killed; ++kills) {
    write_version_1();
    test::Child child([&] {
      calls_to_live = kills + 1;
      open();
      tier.reset();
    });
    was_killed = child.wait() == test::Child::kKilled;
    reopen();
    for (int i = 0; i < kValues; ++i) {
      const auto value = get(FullKey{0, key(i)}.text());
      ASSERT_TRUE(i == 5 ? !value : value == make_value(i, kBytes))
          << "kill " << kills << ", key " << i;
    }
    for (const std::string& path : files()) {
      EXPECT_TRUE(path.ends_with(".lock") || path.find("/npukit-v2-") != std::string::npos) << path;
    }
    tier.reset();
  }
  EXPECT_GT(kills, 3 * kSegments);
}

}  // namespace
}  // namespace npukit::store
