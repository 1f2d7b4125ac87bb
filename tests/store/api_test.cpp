#include <algorithm>
#include <cstring>

#include "store/fixture.h"

namespace npukit::test {
namespace {

class Api : public PoolTest {
 protected:
  Store store = open({.size = 4 * kMiB});
};

TEST_F(Api, ValuesOfAnySizeComeBackThroughAnotherClient) {
  Store reader = open();
  for (const std::size_t size : {0, 1, 63, 64, 65, 4096, 70000, 300001, 2500000}) {
    const std::string key = "size" + std::to_string(size);
    ASSERT_TRUE(succeeded(put(store, key, size)));
    EXPECT_TRUE(holds(reader, key, size));
    EXPECT_EQ(must(reader.info(key))->size, size);
  }
  EXPECT_TRUE(failed_with(reader.get("absent"), ErrorCode::NotFound));
}

TEST_F(Api, KeysOfEveryLengthAreComparedWhole) {
  for (std::size_t length = 1; length <= kMaxKeyBytes; ++length) {
    std::string key(length, '\0');
    must(put(store, key, length));
    key.back() = '\xff';
    EXPECT_FALSE(must(store.exists(key)));
  }
  for (const std::string& key : must(store.keys())) EXPECT_TRUE(holds(store, key, key.size()));
  EXPECT_EQ(must(store.stats()).objects, kMaxKeyBytes);
}

TEST_F(Api, BadItemsFailAloneAndNameTheCause) {
  const Bytes value = value_for("good", 8);
  const std::array<ConstPiece, 4> pieces = {
      {{value.data(), 8}, {nullptr, 8}, {value.data(), SIZE_MAX}, {value.data(), 1}}};
  const std::string long_key(257, 'k');
  const auto results = store.put_batch(std::array<PutItem, 6>{{{"", {&pieces[0], 1}},
                                                               {long_key, {&pieces[0], 1}},
                                                               {"null", {&pieces[1], 1}},
                                                               {"huge", {&pieces[2], 1}},
                                                               {"overflow", {&pieces[2], 2}},
                                                               {"good", {&pieces[0], 1}}}});
  EXPECT_TRUE(failed_with(results[0], ErrorCode::InvalidArgument, "1 to 256 bytes"));
  EXPECT_TRUE(failed_with(results[1], ErrorCode::InvalidArgument, "has 257"));
  EXPECT_TRUE(failed_with(results[2], ErrorCode::InvalidArgument, "null address"));
  EXPECT_TRUE(failed_with(results[3], ErrorCode::NoSpace, "larger than"));
  EXPECT_TRUE(failed_with(results[4], ErrorCode::InvalidArgument, "add up to more"));
  EXPECT_EQ(must(store.keys()), Names{"good"});
  EXPECT_FALSE(must(store.exists(long_key)));
}

TEST_F(Api, TheFirstValueStaysAlsoWithinABatch) {
  const Bytes first = value_for("key", 10);
  const Bytes second = value_for("key", 20);
  const std::array<ConstPiece, 2> pieces = {{{first.data(), 10}, {second.data(), 20}}};
  for (const Status& status : store.put_batch(
           std::array<PutItem, 2>{{{"key", {&pieces[0], 1}}, {"key", {&pieces[1], 1}}}})) {
    EXPECT_TRUE(succeeded(status));
  }
  EXPECT_TRUE(succeeded(put(store, "key", 30)));
  EXPECT_TRUE(holds(store, "key", 10));
  EXPECT_EQ(must(store.stats()).used_bytes, 10);
}

TEST_F(Api, AWrongSizeLeavesTheBufferUntouched) {
  must(put(store, "key", 100));
  for (const std::size_t size : {99, 101}) {
    Bytes buffer(size);
    const Piece piece{buffer.data(), size};
    EXPECT_TRUE(failed_with(store.get({"key", {&piece, 1}}), ErrorCode::SizeMismatch, "100 bytes"));
    EXPECT_EQ(buffer, Bytes(size));
  }
}

TEST_F(Api, TheLongestPrefixEndsAtTheFirstGap) {
  const Names keys = names("block", 200);
  EXPECT_EQ(must(store.longest_prefix(views_of(keys))), 0);
  must(put_all(store, keys, 8));
  EXPECT_EQ(must(store.longest_prefix(views_of(keys))), 200);
  must(store.remove("block130"));
  EXPECT_EQ(must(store.longest_prefix(views_of(keys))), 130);
  EXPECT_EQ(must(store.keys("block13")).size(), 10);
}

TEST_F(Api, BatchesMayBeLongerThanAStep) {
  const Names keys = names("key", 20000);
  must(put_all(store, keys, 8));
  std::vector<std::uint64_t> words(keys.size());
  std::vector<Piece> pieces(keys.size());
  std::vector<GetItem> items(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    pieces[i] = {&words[i], 8};
    items[i] = {keys[i], {&pieces[i], 1}};
  }
  EXPECT_TRUE(std::ranges::all_of(store.get_batch(items), &Status::has_value));
  for (std::size_t i = 0; i < keys.size(); ++i) {
    ASSERT_EQ(std::memcmp(&words[i], value_for(keys[i], 8).data(), 8), 0);
  }
  EXPECT_TRUE(std::ranges::all_of(store.remove_batch(views_of(keys)), &Status::has_value));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Api, AViewOutlivesItsKeyAndItsStore) {
  must(put(store, "key", kMiB));
  std::optional<View> view = must(open().view("key"));
  must(store.remove("key"));
  EXPECT_FALSE(must(store.exists("key")));
  must(put_all(store, names("flood", 100), 100 * kKiB));
  ASSERT_EQ(view->size(), kMiB);
  EXPECT_EQ(std::memcmp(view->pieces()[0].data, value_for("key", kMiB).data(), kMiB), 0);
  EXPECT_EQ(must(store.stats()).pinned_objects, 1);
  view.reset();
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Api, ThousandsOfViewsCanBeHeld) {
  const Names keys = names("key", 5000);
  must(put_all(store, keys, 8));
  std::vector<View> views;
  for (const std::string& key : keys) {
    views.push_back(must(store.view(key)));
    views.push_back(must(store.view(key)));
  }
  views.resize(2001);
  EXPECT_EQ(must(store.stats()).pinned_objects, 1001);
}

TEST_F(Api, ASerialIsNeverGivenTwice) {
  must(put(store, "key", 1000));
  const ObjectInfo first = *must(store.info("key"));
  must(store.clear());
  must(put(store, "key", 1000));
  EXPECT_GE(must(store.info("key"))->serial, first.serial + first.size);
}

TEST_F(Api, StatisticsCountReadsButNotLookUps) {
  must(put_all(store, names("key", 3), 100));
  EXPECT_TRUE(must(store.exists("key0")));
  EXPECT_TRUE(holds(store, "key0", 100));
  EXPECT_FALSE(store.get("absent"));
  const PoolStats stats = must(store.stats());
  EXPECT_EQ(std::tuple(stats.objects, stats.used_bytes, stats.puts, stats.hits, stats.misses),
            std::tuple(3U, 300U, 3U, 1U, 1U));
  EXPECT_EQ(stats.capacity_bytes, 4 * kMiB);
  EXPECT_EQ(stats.free_bytes, 4 * kMiB - 3 * 128);
}

}  // namespace
}  // namespace npukit::test
