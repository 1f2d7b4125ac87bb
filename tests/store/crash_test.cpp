#include <cstring>
#include <filesystem>
#include <future>
#include <map>
#include <set>

#include "base/file.h"
#include "simulator/client.h"
#include "store/core/key.h"
#include "store/fixture.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/index_writer.h"
#include "store/tiers/pool/memory/pool_file.h"
#include "support/manual_clock.h"

namespace npukit::test {
namespace {

constexpr std::size_t kValue = 1000;

using Scenario = std::function<void()>;

// How often a scenario passes each step.
std::map<std::string, int> steps_of(const Scenario& scenario) {
  struct Journal {
    std::array<const char*, 100000> steps;
    std::size_t length;
  };
  static const auto journal = share_with_children<Journal>();
  journal->length = 0;
  Child child([&] {
    store::crash_hook = [](const char* step) { journal->steps.at(journal->length++) = step; };
    scenario();
  });
  EXPECT_EQ(child.wait(), 0);
  std::map<std::string, int> counts;
  for (const char* step : std::span(journal->steps).first(journal->length)) ++counts[step];
  return counts;
}

// So that a step added to the store cannot go untested.
std::set<std::string> steps_in_the_source() {
  constexpr std::string_view kCall = "crash_point(\"";
  std::set<std::string> steps;
  for (const auto& file : std::filesystem::recursive_directory_iterator(NPUKIT_STORE_SOURCE)) {
    if (!file.is_regular_file()) continue;
    const std::string text = must(read_file(file.path()));
    for (auto at = text.find(kCall); at != std::string::npos; at = text.find(kCall, at)) {
      at += kCall.size();
      steps.insert(text.substr(at, text.find('"', at) - at));
    }
  }
  return steps;
}

// Keys that share a bucket, so that its chain overflows.
Names colliding_keys(std::size_t count) {
  Names keys;
  for (int i = 0; keys.size() < count; ++i) {
    std::string key = "collides" + std::to_string(i);
    if (store::Key::of(key).hash % 64 == 3) keys.push_back(std::move(key));
  }
  return keys;
}

void kill_at(const std::string& step, int nth, const Scenario& scenario) {
  Child child([&] {
    signal_at(SIGKILL, step, nth);
    scenario();
  });
  const int status = child.wait();
  // Sweeps after the first are paced by the clock, so one run may have fewer than another.
  if (status == 0 && nth > 1 && step.starts_with("sweep:")) return;
  ASSERT_EQ(status, Child::kKilled);
}

class Crash : public PoolTest {
 protected:
  // Kills the scenario at the first, second, middle and last passing of each of its steps.
  void kill_everywhere(const Scenario& prepare, const Scenario& scenario, const Scenario& verify) {
    prepare();
    const auto steps = steps_of(scenario);
    verify();
    for (const auto& [step, count] : steps) {
      std::set passings{(count + 1) / 2};
      // QEMU translates each child's code anew.
      if (!is_emulated()) passings.insert({1, std::min(2, count), count});
      for (const int nth : passings) {
        SCOPED_TRACE(step + " #" + std::to_string(nth));
        prepare();
        kill_at(step, nth, scenario);
        verify();
        ASSERT_FALSE(HasFailure());
      }
      tested.insert(step);
    }
  }

  void fill() {
    survivor = open({.lend = 200 * kKiB});
    must(put(*survivor, "pinned", kValue));
    pinned = must(survivor->view("pinned"));
    must(put_all(*survivor, old_keys, kValue));
  }

  // Splits buckets, overflows one, evicts, reads, and removes.
  void work() {
    Store store = open();
    must(put_all(store, new_keys, kValue));
    must(put(store, std::string(200, 'x'), 20 * kValue));
    EXPECT_TRUE(holds(store, new_keys[0], kValue));
    std::mt19937_64 random(1);
    for (int step = 0; step < 10; ++step) EXPECT_TRUE(random_operation(store, random, 3));
    const auto view = store.view(new_keys[1]);
    store.remove_batch(views_of(new_keys));
    put_in_parts(store, new_keys[2]);

    Store team = must(store.in_namespace("team"));
    const Names few = names("team", 8);
    must(put_all(team, few, kValue));
    must(team.set_limits({.quota_bytes = 6 * kKiB}));
    must(team.retain(views_of({few[0]}), std::chrono::hours(1)).front());
    must(team.clear());
    must(put(team, few[1], kValue));
  }

  static void put_in_parts(Store& store, std::string_view key) {
    const Bytes value = value_for(key, kValue);
    const Draft draft = must(store.draft_batch({&key, 1}, std::array{kValue}).front());
    for (const std::size_t offset : {std::size_t{0}, kValue / 2}) {
      const ConstPiece half{&value[offset], kValue / 2};
      must(store.write_batch(std::array{WriteItem{draft, offset, {&half, 1}}}).front());
    }
    must(store.commit_batch({&draft, 1}).front());
  }

  void verify_survivor() {
    Store& store = *survivor;
    Names keys = old_keys;
    keys.insert(keys.end(), new_keys.begin(), new_keys.end());
    // First as the dead client left the index, then with it repaired.
    Names found;
    for (const std::string& key : keys) {
      if (must(store.exists(key))) found.push_back(key);
    }
    for (const std::string& key : found) EXPECT_TRUE(holds(store, key, kValue));
    EXPECT_TRUE(holds(store, "pinned", kValue));
    EXPECT_EQ(must(store.check()), Names{});
    EXPECT_EQ(count_stored(store, keys), found.size());

    for (const std::string& key : keys) {
      must(put(store, key, kValue));
      EXPECT_TRUE(holds(store, key, kValue));
    }
    EXPECT_EQ(std::memcmp(pinned->pieces()[0].data, value_for("pinned", kValue).data(), kValue), 0);
    pinned.reset();
    EXPECT_TRUE(nothing_is_lost(store));
    // Attaching settles an arena that was not finished.
    const std::size_t arenas = must(open().stats()).arenas.size();
    EXPECT_EQ(segment_count(), 1 + arenas);
    survivor.reset();
    EXPECT_TRUE(left_nothing());
  }

  // Version 1 has the same tables, and only lacks the later ones.
  void make_version_1() {
    create(kMiB);
    Store store = open();
    must(put_all(store, old_keys, kValue));
    const auto file = must(store::PoolFile::open(pool));
    store::PoolRecord record = must(file.read());
    record.version = 1;
    must(file.write(record));
    EXPECT_TRUE(failed_with(try_open({}), ErrorCode::Incompatible, "stop its engines"));
    EXPECT_EQ(must(file.read()).version, 1);
  }

  void verify_migrated() {
    {
      Store store = open();
      EXPECT_EQ(must(store.namespace_stats()).objects, old_keys.size());
      for (const std::string& key : old_keys) EXPECT_TRUE(holds(store, key, kValue));
      EXPECT_TRUE(nothing_is_lost(store));
      EXPECT_EQ(segment_count(), 2);
    }
    must(destroy_pool(pool));
  }

  void verify_fresh_start() {
    {
      Store store = open({.size = kMiB});
      must(put(store, "key", kValue));
      EXPECT_TRUE(holds(store, "key", kValue));
      EXPECT_TRUE(nothing_is_lost(store));
      EXPECT_EQ(segment_count(), 2);
    }
    (void)destroy_pool(pool);
    EXPECT_TRUE(left_nothing());
  }

  const Names old_keys = names("old", 150);
  const Names new_keys = colliding_keys(60);
  std::optional<Store> survivor;
  std::optional<View> pinned;
  std::set<std::string> tested;
};

TEST_F(Crash, AKillAtAnyStepLosesNothing) {
  const Scenario verify = [&] { verify_survivor(); };
  kill_everywhere([&] { fill(); }, [&] { work(); }, verify);
  kill_everywhere([&] { fill(); }, [&] { (void)open({.lend = 64 * kKiB}); }, verify);

  const Scenario resize = [&] {
    Store store = open();
    must(store.resize(100 * kKiB));
    must(store.resize(300 * kKiB));
  };
  kill_everywhere([&] { fill(); }, resize, verify);
  kill_everywhere([&] { fill(); }, resize,
                  [&] {
                    // With 64 KiB pages, 256 KiB would leave the second arena empty and unlisted.
                    must(survivor->resize(270 * kKiB));
                    EXPECT_EQ(must(survivor->stats()).capacity_bytes, 270 * kKiB);
                    EXPECT_EQ(count_stored(*survivor, names("old", 90)), 90);
                    verify_survivor();
                  });

  for (const char* first_death :
       {"keys: split copied", "retire: hidden", "namespace: half joined"}) {
    const Scenario leave_it_broken = [&] {
      fill();
      kill_at(first_death, 1, [&] { work(); });
    };
    kill_everywhere(leave_it_broken, [&] { must(open().check()); }, verify);
  }

  const Scenario fresh_start = [&] { verify_fresh_start(); };
  kill_everywhere([] {}, [&] { (void)open({.size = kMiB}); }, fresh_start);
  kill_everywhere([&] { create(kMiB); }, [&] { must(destroy_pool(pool)); }, fresh_start);
  kill_everywhere([&] { make_version_1(); }, [&] { (void)open(); }, [&] { verify_migrated(); });
  EXPECT_EQ(tested, steps_in_the_source());
}

TEST_F(Crash, ADeadWritersSpaceIsReusedBeforeAnythingIsEvicted) {
  Store store = open({.size = kMiB});
  must(put(store, "old", kMiB / 2));
  kill_at("put: about to copy", 1, [&] { must(put(store, "key", kMiB / 2)); });
  EXPECT_FALSE(must(store.exists("key")));
  must(put(store, "key", kMiB / 2));
  EXPECT_TRUE(holds(store, "key", kMiB / 2));
  EXPECT_TRUE(holds(store, "old", kMiB / 2));
}

TEST_F(Crash, SpaceThatADeadWritersDeviceMayStillFillIsQuarantined) {
  ManualClock clock;
  Store store = open({.size = kMiB, .timeout = std::chrono::hours(1)});
  kill_at("put: about to copy", 1, [&] {
    const sim::Client acl("ascend");
    setenv("NPUKIT_RUNTIME", "ascend", 1);
    void* memory = nullptr;
    ASSERT_EQ(acl.call("aclInit", static_cast<const char*>(nullptr)), 0);
    ASSERT_EQ(acl.call("aclrtSetDevice", 0), 0);
    ASSERT_EQ(acl.call("aclrtMalloc", &memory, kMiB / 2, 0), 0);
    const ConstPiece piece{memory, kMiB / 2};
    must(store.put({"key", {&piece, 1}, Memory::Device}));
  });
  EXPECT_EQ(must(store.stats()).free_bytes, kMiB / 2);
  must(put(store, "key", kValue));
  EXPECT_TRUE(holds(store, "key", kValue));
  auto waiting = std::async(std::launch::async, [&] { return put(store, "needs it all", kMiB); });
  const store::Deadline start = store::Clock::now();
  while (waiting.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {
    clock.advance(std::chrono::milliseconds(50));
  }
  must(waiting.get());
  EXPECT_GE(store::Clock::now() - start, store::kQuarantine);
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Crash, ASuccessorInTheSameSlotDoesNotKeepTheLockOrThePinsAlive) {
  Store store = open({.size = kMiB});
  must(put(store, "all", kMiB));
  kill_at("lock: taken", 1, [&] {
    const View view = must(store.view("all"));
    (void)store.remove("other");
  });
  const Store successor = open();
  EXPECT_TRUE(succeeded(put(store, "next", kMiB)));
  EXPECT_EQ(must(store.stats()).recoveries, 1);
}

}  // namespace
}  // namespace npukit::test
