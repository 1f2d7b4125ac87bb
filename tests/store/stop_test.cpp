#include <filesystem>

#include "store/fixture.h"
#include "store/tiers/pool/memory/attachment.h"

namespace npukit::test {
namespace {

constexpr std::size_t kStoppedValue = 64 * kKiB;

// A client is stopped with SIGSTOP in the middle of a call, in a pool with room for ten values.
class Stopped : public PoolTest {
 protected:
  void SetUp() override { must(put_all(store, old_keys, kStoppedValue)); }

  Child stop_at(const std::string& step, const std::function<void(Store&)>& call) {
    Child child([&] {
      Store own = open({.lend = 0, .timeout = std::chrono::milliseconds(50)});
      signal_at(SIGSTOP, step);
      call(own);
    });
    EXPECT_TRUE(child.wait_until_stopped());
    return child;
  }

  static int finish(Child& child) {
    child.resume();
    return child.wait();
  }

  Store store = open({.size = 10 * kStoppedValue, .timeout = std::chrono::milliseconds(50)});
  const Names old_keys = names("old", 5);
};

TEST_F(Stopped, AReaderKeepsValidBytesAndBlocksNobody) {
  Child reader = stop_at("get: about to copy",
                         [](Store& own) { EXPECT_TRUE(holds(own, "old0", kStoppedValue)); });
  must(put_all(store, names("new", 100), kStoppedValue));
  must(store.clear());
  must(put_all(store, names("newer", 100), kStoppedValue));
  EXPECT_TRUE(failed_with(put(store, "all", 10 * kStoppedValue), ErrorCode::NoSpace, "pinned"));
  EXPECT_EQ(finish(reader), 0);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Stopped, AReaderThatHasNotPinnedYetGetsAMiss) {
  Child reader = stop_at("get: found", [](Store& own) {
    Bytes buffer(kStoppedValue);
    const Piece piece{buffer.data(), kStoppedValue};
    const GetItem item{"old0", {&piece, 1}};
    EXPECT_TRUE(failed_with(own.get_batch({&item, 1})[0], ErrorCode::NotFound));
    EXPECT_EQ(buffer, Bytes(kStoppedValue));
  });
  must(store.clear());
  must(put_all(store, names("new", 10), kStoppedValue));
  EXPECT_EQ(finish(reader), 0);
}

TEST_F(Stopped, AReaderThatPinsAChosenVictimKeepsItsBytes) {
  must(store.clear());
  must(put(store, "victim", 10 * kStoppedValue));
  Child writer = stop_at("evict: victim chosen", [](Store& own) {
    EXPECT_TRUE(failed_with(put(own, "new", kStoppedValue), ErrorCode::NoSpace, "pinned"));
  });
  const View view = must(store.view("victim"));
  EXPECT_EQ(finish(writer), 0);
  const auto* bytes = static_cast<const std::byte*>(view.pieces()[0].data);
  EXPECT_EQ(Bytes(bytes, bytes + view.size()), value_for("victim", 10 * kStoppedValue));
}

TEST_F(Stopped, AWriterWithTheLockStopsOnlyOtherWriters) {
  for (const char* step : {"reserve: entry taken", "publish: key inserted"}) {
    Child writer = stop_at(step, [&](Store& own) { must(put(own, step, kStoppedValue)); });
    Store newcomer = open();
    for (const std::string& key : old_keys) EXPECT_TRUE(holds(newcomer, key, kStoppedValue));
    EXPECT_FALSE(must(store.exists(step)));
    EXPECT_GE(must(store.stats()).objects, 5);
    EXPECT_TRUE(failed_with(put(store, "blocked", 1), ErrorCode::Timeout, "may be stopped"));
    EXPECT_TRUE(failed_with(store.remove("old0"), ErrorCode::Timeout, "writer lock"));
    EXPECT_EQ(finish(writer), 0);
    EXPECT_TRUE(holds(store, step, kStoppedValue));
  }
}

TEST_F(Stopped, ACheckStopsNoWriter) {
  Child checker =
      stop_at("check: copied", [](Store& own) { EXPECT_EQ(must(own.check()), Names{}); });
  must(put_all(store, names("new", 100), kStoppedValue));
  EXPECT_EQ(finish(checker), 0);
}

TEST_F(Stopped, AWriterWithTheLockDoesNotKeepAValueOnDiskFromBeingRead) {
  const AgentOptions with_disk{.disk = std::filesystem::temp_directory_path() / pool,
                               .disk_size = 16 * kMiB};
  {
    Store agent = open({.lend = 0, .timeout = std::chrono::hours(1)});
    must(agent.serve(with_disk));
    for (const Status& status : store.evict(views_of(old_keys))) must(status);
    Child writer = stop_at("reserve: entry taken", [](Store& own) { must(put(own, "new", 1)); });
    for (const std::string& key : old_keys) EXPECT_TRUE(holds(store, key, kStoppedValue));
    EXPECT_EQ(finish(writer), 0);
    EXPECT_TRUE(holds(store, "old0", kStoppedValue));
    EXPECT_EQ(must(store.stats()).objects, 2);
  }
  std::filesystem::remove_all(with_disk.disk);
}

TEST_F(Stopped, AWriterDoesNotKeepAWorkerFromLending) {
  const StoreOptions options{.pool = pool + "-lent", .lend = kStoppedValue, .max_objects = 100};
  Store first = must(Store::open(options));
  must(put(first, "old", kStoppedValue));
  Child writer([&] {
    signal_at(SIGSTOP, "lock: taken");
    (void)first.remove("absent");
  });
  ASSERT_TRUE(writer.wait_until_stopped());
  Store second = must(Store::open(options));
  EXPECT_TRUE(holds(second, "old", kStoppedValue));
  EXPECT_EQ(finish(writer), 0);
  EXPECT_TRUE(succeeded(put(first, "spans both", 2 * kStoppedValue)));
}

TEST_F(Stopped, OfTwoWritersOfAKeyTheFirstToPublishWins) {
  Child slow = stop_at("put: copied", [](Store& own) { must(put(own, "key", 100)); });
  EXPECT_FALSE(must(store.exists("key")));
  must(put(store, "key", 200));
  EXPECT_EQ(finish(slow), 0);
  EXPECT_TRUE(holds(store, "key", 200));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Stopped, APutThatNeedsAStoppedWritersSpaceSaysSoAndEvictsNothing) {
  Child slow =
      stop_at("put: about to copy", [](Store& own) { must(put(own, "a", 5 * kStoppedValue)); });
  EXPECT_TRUE(
      failed_with(put(store, "b", 6 * kStoppedValue), ErrorCode::Timeout, "another writer"));
  EXPECT_EQ(count_stored(store, old_keys), 5);
  EXPECT_EQ(finish(slow), 0);
}

TEST_F(Stopped, APutThatWaitsForAStoppedWriterDoesNotBlockOthersForGood) {
  Child slow =
      stop_at("put: about to copy", [](Store& own) { must(put(own, "a", 5 * kStoppedValue)); });
  const auto attachment = must(store::Attachment::open({.name = pool}));
  must(attachment->admit_others());
  const store::Counters& counters = attachment->index().header.counters;
  Child large([&] {
    Store own = open({.lend = 0, .timeout = std::chrono::seconds(60)});
    must(put(own, "large", 10 * kStoppedValue));
  });
  ASSERT_TRUE(eventually([&] { return counters.waiter_since_ns.get() != 0; }));
  // While the writer that it waits for stays stopped, its precedence runs out.
  Store patient = open({.lend = 0, .timeout = std::chrono::seconds(60)});
  EXPECT_TRUE(succeeded(put(patient, "small", 1)));
  EXPECT_EQ(finish(slow), 0);
  EXPECT_EQ(large.wait(), 0);
  EXPECT_TRUE(holds(store, "large", 10 * kStoppedValue));
}

TEST_F(Stopped, AJoinerDoesNotBringADeadWriterBackToLife) {
  stop_at("lock: taken", [](Store& own) { (void)own.remove("old0"); }).kill();
  Child joiner([&] {
    signal_at(SIGSTOP, "attach: slot claimed");
    (void)open();
  });
  ASSERT_TRUE(joiner.wait_until_stopped());
  EXPECT_TRUE(succeeded(put(store, "key", 1)));
}

TEST_F(Stopped, APutThatCannotPublishLosesNoSpace) {
  Child first = stop_at("put: copied", [](Store& own) {
    EXPECT_TRUE(failed_with(put(own, "abandoned", kStoppedValue), ErrorCode::Timeout));
    raise(SIGSTOP);
  });
  Child second = stop_at("lock: taken", [](Store& own) { must(own.remove("old0")); });
  first.resume();
  ASSERT_TRUE(first.wait_until_stopped());
  EXPECT_EQ(finish(second), 0);
  EXPECT_TRUE(nothing_is_lost(store));
  EXPECT_EQ(finish(first), 0);
}

}  // namespace
}  // namespace npukit::test
