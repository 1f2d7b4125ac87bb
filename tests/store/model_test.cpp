#include <algorithm>
#include <map>

#include "store/fixture.h"

namespace npukit::test {
namespace {

// The store against a plain map. The one liberty that a cache has is to drop a key during a put,
// and then it must count an eviction for it.
class Model : public PoolTest, public testing::WithParamInterface<std::uint64_t> {
 protected:
  Names some_keys() {
    Names keys(1 + random() % 6);
    for (std::string& key : keys) {
      const auto number = random() % 400;
      key = std::to_string(number) + std::string(number * 7 % 254, '.');
    }
    return keys;
  }

  template <typename AnyPiece>
  std::vector<AnyPiece> cut(Bytes& buffer) {
    std::vector<AnyPiece> pieces;
    for (std::size_t at = 0; at < buffer.size(); at += pieces.back().size) {
      pieces.push_back({&buffer[at], std::min(buffer.size() - at, random() % (buffer.size() + 1))});
    }
    return pieces;
  }

  void put_some(Store& store) {
    const Names keys = some_keys();
    std::vector<Bytes> values(keys.size());
    std::vector<std::vector<ConstPiece>> pieces(keys.size());
    std::vector<PutItem> items(keys.size());
    for (std::size_t i = 0; i < keys.size(); ++i) {
      values[i] = value_for(std::to_string(random()), random() % (2U << random() % 13));
      pieces[i] = cut<ConstPiece>(values[i]);
      items[i] = {keys[i], pieces[i]};
      model.emplace(keys[i], values[i]);
    }
    const std::uint64_t evictions = must(store.stats()).evictions;
    for (const Status& status : store.put_batch(items)) ASSERT_TRUE(succeeded(status));
    const std::uint64_t evicted = must(store.stats()).evictions - evictions;
    if (evicted == 0) return;
    ASSERT_EQ(std::erase_if(model, [&](auto& entry) { return !must(store.exists(entry.first)); }),
              evicted);
  }

  void get_one(Store& store) {
    const std::string key = some_keys().front();
    const auto expected = model.find(key);
    Bytes buffer(expected == model.end() ? 5 : expected->second.size());
    const Status status = store.get({key, cut<Piece>(buffer)});
    if (expected == model.end()) {
      ASSERT_TRUE(failed_with(status, ErrorCode::NotFound));
    } else {
      ASSERT_TRUE(succeeded(status));
      ASSERT_EQ(buffer, expected->second);
    }
  }

  void look_up_some(Store& store) {
    const Names keys = some_keys();
    std::vector<bool> expected;
    for (const std::string& key : keys) expected.push_back(model.contains(key));
    ASSERT_EQ(must(store.exists_batch(views_of(keys))), expected);
    ASSERT_EQ(must(store.longest_prefix(views_of(keys))),
              std::find(expected.begin(), expected.end(), false) - expected.begin());
  }

  void remove_some(Store& store) {
    const Names keys = some_keys();
    const auto results = store.remove_batch(views_of(keys));
    for (std::size_t i = 0; i < keys.size(); ++i) {
      ASSERT_EQ(results[i].has_value(), model.erase(keys[i]) == 1);
    }
  }

  void compare_all(Store& store) {
    Names keys = must(store.keys());
    std::ranges::sort(keys);
    Names expected;
    std::uint64_t bytes = 0;
    for (const auto& [key, value] : model) {
      expected.push_back(key);
      bytes += value.size();
    }
    ASSERT_EQ(keys, expected);
    ASSERT_EQ(must(store.stats()).used_bytes, bytes);
    ASSERT_EQ(must(store.check()), Names{});
  }

  void run(std::array<Store, 2> clients) {
    for (int step = 0; step < 4000 && !HasFailure(); ++step) {
      Store& store = clients[random() % 2];
      const auto choice = random() % 1000;
      if (choice < 400) {
        put_some(store);
      } else if (choice < 700) {
        get_one(store);
      } else if (choice < 850) {
        look_up_some(store);
      } else if (choice < 970) {
        remove_some(store);
      } else if (choice < 999) {
        compare_all(store);
      } else {
        must(store.clear());
        model.clear();
      }
    }
    evictions_seen = must(clients[0].stats()).evictions;
    EXPECT_TRUE(nothing_is_lost(clients[0]));
  }

  std::mt19937_64 random{GetParam()};
  std::map<std::string, Bytes> model;
  std::uint64_t evictions_seen = 0;
};

TEST_P(Model, WithRoomForEverythingItIsAMap) {
  run({open({.size = 4 * kMiB}), open()});
  EXPECT_EQ(evictions_seen, 0);
}

TEST_P(Model, ShortOfBytesInTwoArenas) {
  run({open({.lend = 60 * kKiB}), open({.lend = 40 * kKiB})});
  EXPECT_GT(evictions_seen, 100);
}

TEST_P(Model, ShortOfEntries) {
  run({open({.size = 4 * kMiB, .max_objects = 50}), open()});
  EXPECT_GT(evictions_seen, 100);
}

INSTANTIATE_TEST_SUITE_P(Seeds, Model, testing::Values(1, 2, 3));

}  // namespace
}  // namespace npukit::test
