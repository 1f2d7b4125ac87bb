#include <numeric>

#include "store/cache/range_set.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

Result<Draft> draft(Store& store, std::string_view key, std::uint64_t size) {
  return store.draft_batch({&key, 1}, {&size, 1}).front();
}

Status write(Store& store, const Draft& to, const Bytes& value, std::size_t offset,
             std::size_t size) {
  const ConstPiece piece{value.data() + offset, size};
  const WriteItem item{to, offset, {&piece, 1}};
  return store.write_batch({&item, 1}).front();
}

Status commit(Store& store, const Draft& finished) {
  return store.commit_batch({&finished, 1}).front();
}

Result<Bytes> read(Store& store, const Lease& from, std::uint64_t offset, std::size_t size) {
  Bytes bytes(size);
  const Piece piece{bytes.data(), size};
  const ReadItem item{from, offset, {&piece, 1}};
  return store.read_batch({&item, 1}).front().map([&] { return bytes; });
}

template <typename T>
std::optional<ErrorCode> code_of(const Result<T>& result) {
  return result ? std::nullopt : std::optional(result.error().code);
}

TEST(RangeSet, AgreesWithABitmap) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    store::RangeSet ranges;
    std::vector<bool> written(40);
    for (int step = 0; step < 20; ++step) {
      const std::uint64_t offset = random() % written.size();
      const store::Range range{offset,
                               std::min<std::uint64_t>(random() % 12, written.size() - offset)};
      const bool inserts = random() % 3 != 0;
      inserts ? ranges.insert(range) : ranges.erase(range);
      for (std::uint64_t at = 0; at < range.size; ++at) written[offset + at] = inserts;

      std::vector<bool> listed(written.size(), true);
      for (const store::Range gap : ranges.gaps(written.size())) {
        for (std::uint64_t at = 0; at < gap.size; ++at) listed[gap.offset + at] = false;
      }
      ASSERT_EQ(listed, written);
    }
  }
}

using Parts = PoolTest;

TEST_F(Parts, RangesInAnyOrderMakeAValueThatLiesInManyExtents) {
  Store store = open({.size = 64 * kKiB});
  const Names fillers = names("filler", 64);
  must(put_all(store, fillers, kKiB));
  for (std::size_t i = 0; i < fillers.size(); i += 2) must(store.remove(fillers[i]));

  constexpr std::size_t kPart = 777;
  const Bytes value = value_for("key", 40 * kPart);
  const Draft key = must(draft(store, "key", value.size()));
  std::vector<std::size_t> order(40);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937(1));
  for (const std::size_t part : order) {
    EXPECT_EQ(code_of(commit(store, key)), ErrorCode::InvalidArgument);
    EXPECT_FALSE(must(store.exists("key")));
    must(write(store, key, value, part * kPart, kPart));
  }
  must(commit(store, key));
  EXPECT_GT(must(store.view("key")).pieces().size(), 1);
  EXPECT_TRUE(holds(store, "key", value.size()));

  const Lease lease = must(store.lease_batch(views_of({"key"})).front());
  for (std::ptrdiff_t offset = 0; offset + 3000 < std::ssize(value); offset += 1001) {
    EXPECT_EQ(must(read(store, lease, offset, 3000)),
              Bytes(value.begin() + offset, value.begin() + offset + 3000));
  }
  EXPECT_EQ(code_of(read(store, lease, value.size(), 1)), ErrorCode::SizeMismatch);
  EXPECT_EQ(code_of(read(store, lease, UINT64_MAX, 2)), ErrorCode::SizeMismatch);
  EXPECT_EQ(code_of(write(store, key, value, 0, 1)), ErrorCode::Closed);
}

TEST_F(Parts, OpenDraftsMakeOtherWritersFailInsteadOfWait) {
  Store store = open({.size = kMiB, .timeout = std::chrono::hours(1)});
  {
    const Names keys = names("key", 6);
    const auto drafts = store.draft_batch(views_of(keys), std::vector<std::uint64_t>(6, kMiB / 4));
    for (std::size_t i = 0; i < drafts.size(); ++i) EXPECT_EQ(drafts[i].has_value(), i < 4) << i;
    EXPECT_EQ(code_of(put(store, "other", 100)), ErrorCode::NoSpace);
  }
  must(put(store, "other", kMiB));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Parts, TheFirstValueToBeStoredStays) {
  Store store = open({.size = kMiB});
  const Bytes other = value_for("other", 100);
  {
    const Draft slow = must(draft(store, "key", 100));
    must(put(store, "key", 200));
    const Draft late = must(draft(store, "key", 100));
    EXPECT_TRUE(slow.wanted() && !late.wanted());
    must(write(store, slow, other, 0, 100));
    must(write(store, late, other, 0, 100));
    for (const Status& status : store.commit_batch(std::vector{slow, late, slow})) must(status);
  }
  EXPECT_TRUE(holds(store, "key", 200));
  EXPECT_TRUE(nothing_is_lost(store));
}

TEST_F(Parts, ALeaseOutlastsRemovalAndBelongsToItsStore) {
  Store store = open({.size = kMiB});
  must(put(store, "key", kMiB / 2));
  const Lease lease = must(store.lease_batch(views_of({"key"})).front());
  must(store.remove("key"));
  must(put_all(store, names("pressure", 64), 64 * kKiB));
  EXPECT_EQ(must(read(store, lease, 0, kMiB / 2)), value_for("key", kMiB / 2));
  Store another = open();
  EXPECT_EQ(code_of(read(another, lease, 0, 1)), ErrorCode::Closed);
}

}  // namespace
}  // namespace npukit::test
