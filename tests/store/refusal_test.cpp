#include <fcntl.h>
#include <sched.h>
#include <sys/stat.h>

#include "base/file.h"
#include "store/fixture.h"
#include "store/tiers/pool/memory/attachment.h"

namespace npukit::test {
namespace {

class Refusal : public PoolTest {
 protected:
  void SetUp() override { create(kMiB); }
  void overwrite(off_t offset, std::uint32_t value) const {
    const FileDescriptor file(::open(file_path().c_str(), O_WRONLY));
    ASSERT_EQ(pwrite(file.get(), &value, sizeof value, offset), sizeof value);
  }
  void expect_refused(ErrorCode code, const std::string& cause) const {
    EXPECT_TRUE(failed_with(try_open({}), code, cause));
    EXPECT_TRUE(failed_with(try_open({}), code, pool));
    EXPECT_TRUE(failed_with(destroy_pool(pool), code, cause));
    EXPECT_EQ(listing()->state, PoolState::Unusable);
  }
  void expect_force_frees_it() const {
    must(destroy_pool(pool, true));
    EXPECT_TRUE(left_nothing());
  }
};

TEST_F(Refusal, ATruncatedPool) {
  for (const off_t size : {63, 20, 3, 0}) {
    ASSERT_EQ(truncate(file_path().c_str(), size), 0);
    expect_refused(ErrorCode::Corrupt, "truncated");
  }
  expect_force_frees_it();
}

TEST_F(Refusal, AnAlteredPool) {
  overwrite(offsetof(store::PoolRecord, max_objects), 7);
  expect_refused(ErrorCode::Corrupt, "checksum");
  overwrite(0, 7);
  expect_refused(ErrorCode::Corrupt, "not a pool file");
  expect_force_frees_it();
}

TEST_F(Refusal, AnUnknownFormatVersion) {
  overwrite(offsetof(store::PoolRecord, version), 99);
  expect_refused(ErrorCode::Incompatible, "format version 99");
  expect_force_frees_it();
}

TEST_F(Refusal, APoolWhoseIndexWasRemoved) {
  store::remove_segment(must(must(store::PoolFile::open(pool)).read()).index_segment);
  expect_refused(ErrorCode::Corrupt, "index segment");
  expect_force_frees_it();
}

TEST_F(Refusal, AnotherUsersPool) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can pose as another user";
  RUN_IN_CHILD({
    ASSERT_EQ(setuid(12345), 0);
    expect_refused(ErrorCode::PermissionDenied, "another user (uid 0)");
  });
  ASSERT_EQ(chown(file_path().c_str(), 12345, 0), 0);
  expect_refused(ErrorCode::PermissionDenied, "another user (uid 12345)");
  ASSERT_EQ(chown(file_path().c_str(), 0, 0), 0);
}

TEST_F(Refusal, APoolThatOthersCouldWrite) {
  struct stat status{};
  ASSERT_EQ(stat(file_path().c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & 0777, 0600);
  ASSERT_EQ(chmod(file_path().c_str(), 0666), 0);
  expect_refused(ErrorCode::PermissionDenied, "only its owner");
  ASSERT_EQ(chmod(file_path().c_str(), 0600), 0);
}

TEST_F(Refusal, APoolInAnotherIpcNamespace) {
  RUN_IN_CHILD({
    if (unshare(CLONE_NEWIPC) != 0) _exit(Child::kSkipped);
    expect_refused(ErrorCode::Incompatible, "another IPC namespace");
  });
  EXPECT_EQ(listing()->state, PoolState::Idle);
}

TEST_F(Refusal, ASegmentIdThatNowBelongsToAnotherPool) {
  const auto record = must(must(store::PoolFile::open(pool)).read());
  EXPECT_TRUE(failed_with(store::Segment::attach(record.index_segment, record.pool_id + 1,
                                                 store::SegmentLabel::kIndex, 1),
                          ErrorCode::NotFound));
}

TEST_F(Refusal, NamesThatCouldLeaveTheFolder) {
  for (const std::string& name : Names{"a/b", "..", "../x", "a..b", "a b", std::string(101, 'n')}) {
    EXPECT_TRUE(failed_with(Store::open({.pool = name}), ErrorCode::InvalidArgument, name));
    EXPECT_TRUE(failed_with(destroy_pool(name), ErrorCode::InvalidArgument, name));
  }
}

TEST_F(Refusal, CheckReportsDamageToTheIndex) {
  Store store = open();
  must(put_all(store, names("key", 10), 100));
  const auto file = must(store::PoolFile::open(pool));
  const auto segment = must(store::attach_index(file, must(file.read())));
  const store::Index index(segment.memory().data());
  store::Entry& entry = index.entries[index.keys.find(store::Key::of("key3")).id];
  entry.first_extent = index.entries[index.keys.find(store::Key::of("key4")).id].first_extent;
  index.header.counters.objects += 1;
  const std::string report = testing::PrintToString(must(store.check()));
  EXPECT_NE(report.find("count of objects is 11"), std::string::npos) << report;
  EXPECT_NE(report.find("lost or owned twice"), std::string::npos) << report;
}

}  // namespace
}  // namespace npukit::test
