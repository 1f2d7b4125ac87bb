#include <filesystem>
#include <map>

#include "store/fixture.h"
#include "support/manual_clock.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kSlot = 4 * kKiB;

class Namespaces : public PoolTest {
 protected:
  void TearDown() override {
    EXPECT_EQ(must(store->check()), Names{});
    store.reset();
    std::filesystem::remove_all(folder);
    PoolTest::TearDown();
  }

  Store in(std::string_view name) { return must(store->in_namespace(name)); }
  Names listed() {
    Names all;
    for (const NamespaceStats& stats : must(store->namespaces())) all.push_back(stats.name);
    return all;
  }
  static Status retain(Store& handle, const Names& keys, std::chrono::milliseconds duration) {
    for (const Status& status : handle.retain(views_of(keys), duration)) {
      if (!status) return status;
    }
    return {};
  }
  static void flood(Store& handle, const std::string& prefix = "flood") {
    for (const std::string& key : names(prefix, 400)) must(put(handle, key, kSlot));
  }
  // The pool ends, and a new one gets the disk.
  void reboot() {
    store.reset();
    store = open({.size = 100 * kSlot});
    must(store->serve({.lookup_timeout = 10s, .disk = folder, .disk_size = 16 * kMiB}));
  }

  ManualClock clock;
  std::optional<Store> store = open({.size = 100 * kSlot});
  const std::string folder = testing::TempDir() + pool;
};

TEST_F(Namespaces, OneKeyHasAValueInEach) {
  Store a = in("a");
  Store b = in("b");
  const std::string longest(kMaxKeyBytes, 'k');
  must(put(a, longest, 1));
  must(put(b, longest, 2));
  EXPECT_FALSE(must(store->exists(longest)));
  EXPECT_TRUE(holds(a, longest, 1) && holds(b, longest, 2));
  must(a.remove(longest));
  EXPECT_EQ(must(a.keys()), Names{});
  EXPECT_EQ(must(b.keys()), Names{longest});
}

TEST_F(Namespaces, ANamedHandleClearsItsOwnAndAnUnnamedOneAll) {
  Store a = in("a");
  Store plain = in("default");
  for (Store* const handle : {&a, &plain}) must(put_all(*handle, names("k", 10), kSlot));
  must(plain.clear());
  EXPECT_EQ(count_stored(*store, names("k", 10)), 0);
  EXPECT_EQ(count_stored(a, names("k", 10)), 10);
  must(put(plain, "k0", 7));
  EXPECT_TRUE(holds(plain, "k0", 7));
  must(store->clear());
  EXPECT_EQ(must(store->stats()).objects, 0);
}

TEST_F(Namespaces, ClearedValuesGoBeforeOlderOnesAreEvicted) {
  Store a = in("a");
  must(put_all(*store, names("old", 50), kSlot));
  must(put_all(a, names("k", 50), kSlot));
  const Draft open_draft =
      must(a.draft_batch(views_of({"draft"}), std::array<std::uint64_t, 1>{0}).front());
  must(a.clear());
  must(a.commit_batch({&open_draft, 1}).front());
  for (const std::string& key : names("new", 50)) must(put(*store, key, kSlot));
  EXPECT_EQ(count_stored(*store, names("old", 50)), 50);
  EXPECT_EQ(must(a.keys()), Names{"draft"});
}

TEST_F(Namespaces, AFloodAtItsQuotaEvictsOnlyItsOwn) {
  Store noisy = in("noisy");
  must(put_all(*store, names("quiet", 70), kSlot));
  must(put_all(noisy, names("early", 30), kSlot));
  must(noisy.set_limits({.quota_bytes = 20 * kSlot}));
  EXPECT_EQ(must(noisy.namespace_stats()).objects, 20);
  flood(noisy);
  must(put_all(noisy, names("batch", 90), kSlot));
  EXPECT_EQ(count_stored(noisy, names("batch", 20)), 20);
  EXPECT_EQ(count_stored(*store, names("quiet", 70)), 70);
  EXPECT_TRUE(failed_with(put(noisy, "large", 21 * kSlot), ErrorCode::NoSpace, "quota"));

  // A quota reserves nothing.
  flood(*store);
  EXPECT_EQ(must(noisy.namespace_stats()).objects, 0);
  must(noisy.set_limits({.quota_bytes = 0}));
  flood(noisy);
  EXPECT_GT(must(noisy.namespace_stats()).objects, 20);
}

TEST_F(Namespaces, ValuesExpireFromTheirPutAndStayExpired) {
  Store a = in("a");
  must(put(a, "early", 5));
  must(a.set_limits({.ttl = 10s}));
  clock.advance(6s);
  must(put(a, "late", 5));
  must(put(a, "early", 5));
  EXPECT_TRUE(holds(a, "early", 5));
  clock.advance(6s);
  EXPECT_EQ(must(a.keys()), Names{"late"});
  EXPECT_EQ(must(a.why("early")), KeyState::Expired);
  clock.advance(6s);
  must(a.set_limits({.ttl = 0s}));
  EXPECT_FALSE(must(a.exists("late")));
  must(put(a, "late", 6));
  clock.advance(1h);
  EXPECT_TRUE(holds(a, "late", 6));
  EXPECT_EQ(must(a.namespace_stats()).objects, 1);
}

TEST_F(Namespaces, RetainedValuesOutlastAFloodUntilTheirTimeIsUp) {
  const Names prompt = names("prompt", 50);
  must(put_all(*store, names("prompt", 51), kSlot));
  {
    Store caller = open();
    must(retain(caller, prompt, 1min));
  }
  EXPECT_TRUE(
      failed_with(retain(*store, {"prompt50"}, 1s), ErrorCode::NoSpace, "half of the pool"));
  EXPECT_TRUE(failed_with(retain(*store, {"absent"}, 1s), ErrorCode::NotFound));
  must(retain(*store, prompt, 1s));
  must(retain(*store, {prompt[0]}, 0s));
  clock.advance(59s);
  flood(*store);
  EXPECT_EQ(count_stored(*store, prompt), 49);
  EXPECT_TRUE(failed_with(put(*store, "large", 60 * kSlot), ErrorCode::NoSpace, "retained"));
  clock.advance(2s);
  flood(*store, "later");
  EXPECT_EQ(count_stored(*store, prompt), 0);
}

TEST_F(Namespaces, ALowerQuotaLeavesSpaceForPutsBesideWhatIsRetained) {
  Store a = in("a");
  must(put_all(a, names("k", 20), kSlot));
  must(retain(a, names("k", 20), 1h));
  must(a.set_limits({.quota_bytes = 10 * kSlot}));
  EXPECT_EQ(must(a.namespace_stats()).retained_bytes, 5 * kSlot);
  flood(a);
  EXPECT_TRUE(failed_with(retain(a, {"flood399"}, 1s), ErrorCode::NoSpace, "quota"));
}

TEST_F(Namespaces, ShrinkingDropsWhatIsDeadAndKeepsWhatIsRetained) {
  Store a = in("a");
  Store b = in("b");
  must(a.set_limits({.quota_bytes = 60 * kSlot}));
  must(put_all(a, names("old", 20), kSlot));
  must(put_all(b, names("cleared", 60), kSlot));
  must(put_all(*store, names("kept", 20), kSlot));
  must(retain(*store, names("kept", 20), 1h));
  must(b.clear());
  EXPECT_TRUE(failed_with(store->resize(39 * kSlot), ErrorCode::NoSpace, "retained"));
  must(store->resize(40 * kSlot));
  EXPECT_EQ(count_stored(a, names("old", 20)), 20);
  flood(a);
  for (const std::string& key : names("kept", 20)) EXPECT_TRUE(holds(*store, key, kSlot));
}

TEST_F(Namespaces, MissesHaveReasonsAndLookUpsAreCounted) {
  must(put_all(*store, {"evicted", "cleared"}, kSlot));
  flood(*store);
  must(put_all(*store, {"removed", "stored"}, kSlot));
  must(store->remove("removed"));
  const Names keys{"stored", "evicted", "removed", "never"};
  using enum KeyState;
  const std::array states{Stored, Evicted, Removed, Unknown};
  for (std::size_t i = 0; i < keys.size(); ++i) EXPECT_EQ(must(store->why(keys[i])), states[i]);
  must(store->exists_batch(views_of(keys)));
  must(store->longest_prefix(views_of(keys)));
  must(store->exists("stored"));
  const NamespaceStats stats = must(store->namespace_stats());
  EXPECT_EQ(std::pair(stats.lookup_keys, stats.lookup_hits), std::pair(9UL, 3UL));
  EXPECT_EQ(stats.recent_misses, (std::array<std::uint64_t, kKeyStates>{0, 2, 0, 2, 0, 2}));
  must(store->clear());
  EXPECT_EQ(must(store->why("cleared")), Removed);
  clock.advance(11min);
  EXPECT_EQ(must(store->namespace_stats()).recent_misses, decltype(stats.recent_misses){});
}

TEST_F(Namespaces, UnusedOnesGoAwayAndTheRestAreLimited) {
  for (const std::string& name : names("passing", 2 * kMaxNamespaces)) {
    Store passing = in(name);
    must(put(passing, "k", 1));
    must(passing.exists("k"));
    must(passing.clear());
  }
  Child([&] {
    const Store killed = open({.space = "killed"});
    raise(SIGKILL);
  }).wait();
  EXPECT_EQ(listed(), Names{"default"});
  EXPECT_EQ(must(store->stats()).lookup_hits, 2 * kMaxNamespaces);

  for (std::size_t i = 1; i < kMaxNamespaces; ++i) {
    Store kept = in("kept" + std::to_string(i));
    must(put(kept, "k", 1));
    const Status limited = kept.set_limits({.quota_bytes = kSlot});
    ASSERT_TRUE(i <= kMaxQuotas ? succeeded(limited)
                                : failed_with(limited, ErrorCode::NoSpace, "255"));
  }
  EXPECT_TRUE(failed_with(store->in_namespace("more"), ErrorCode::NoSpace, "1024"));
  for (const std::string& name : Names{"", "-a", "a b", "a\n", "é", std::string(129, 'n')}) {
    EXPECT_TRUE(failed_with(store->in_namespace(name), ErrorCode::InvalidArgument)) << name;
  }
}

TEST_F(Namespaces, RandomCallsAgreeWithAModel) {
  struct Modelled {
    Store handle;
    std::map<std::string, std::pair<std::size_t, int>> values;  // Each has its size and its second.
    int ttl = 0;
  };
  std::vector<Modelled> spaces;
  for (const char* name : {"default", "a", "b"}) spaces.push_back({in(name)});
  std::mt19937 random(16);
  int hits = 0;
  for (int step = 0, now = 0; step < 20000; ++step) {
    auto& [handle, values, ttl] = spaces[random() % spaces.size()];
    std::erase_if(values,
                  [&](const auto& value) { return ttl != 0 && value.second.second + ttl <= now; });
    const std::string key = std::to_string(random() % 60);
    if (const auto choice = random() % 200; choice < 80) {
      const std::size_t size = 1 + random() % (2 * kSlot);
      if (!must(handle.exists(key))) values[key] = {size, now};
      const Status stored = put(handle, key, size);
      ASSERT_TRUE(stored) << stored.error().message;
    } else if (choice < 170 && must(handle.exists(key))) {
      ASSERT_TRUE(values.contains(key) && holds(handle, key, values[key].first)) << step;
      ++hits;
    } else if (choice >= 170 && choice < 180) {
      std::ignore = handle.remove(key);
      values.erase(key);
    } else if (choice >= 180 && choice < 194) {
      std::ignore = retain(handle, {key}, std::chrono::seconds(random() % 20));
    } else if (choice == 194) {
      must(handle.clear());
      values.clear();
    } else if (choice == 195) {
      must(handle.set_limits({.quota_bytes = random() % 4 * 16 * kSlot}));
    } else if (choice == 196) {
      ttl = static_cast<int>(random() % 3 * 5);
      must(handle.set_limits({.ttl = std::chrono::seconds(ttl)}));
    } else if (choice > 196) {
      clock.advance(1001ms);
      ++now;
      ASSERT_EQ(must(store->check()), Names{}) << step;
    }
    const NamespaceStats stats = must(handle.namespace_stats());
    ASSERT_TRUE(stats.quota_bytes == 0 || stats.used_bytes <= stats.quota_bytes);
  }
  EXPECT_GT(hits, 1000);
}

TEST_F(Namespaces, TheDiskKeepsThemApartWithTheirSettingsAndTimes) {
  reboot();
  for (const char* name : {"a", "b", "c"}) {
    Store handle = in(name);
    must(put(handle, "k", name[0]));
    must(handle.evict(views_of({"k"})).front());
  }
  must(in("a").set_limits({.quota_bytes = 10 * kSlot, .ttl = 1h}));
  must(in("b").clear());
  clock.advance(59min);
  reboot();
  EXPECT_EQ(listed(), (Names{"a", "c", "default"}));
  Store a = in("a");
  Store b = in("b");
  Store c = in("c");
  EXPECT_EQ(must(a.namespace_stats()).quota_bytes, 10 * kSlot);
  EXPECT_TRUE(holds(a, "k", 'a'));
  EXPECT_FALSE(must(b.exists("k")));
  must(retain(c, {"k"}, 1h));
  EXPECT_EQ(must(c.keys()), Names{"k"});
  clock.advance(2min);
  ASSERT_TRUE(eventually([&] { return must(c.why("absent")) == KeyState::Unknown; }));
  EXPECT_TRUE(failed_with(a.get("k"), ErrorCode::NotFound));
  EXPECT_EQ(must(a.why("k")), KeyState::Expired);
}

}  // namespace
}  // namespace npukit::test
