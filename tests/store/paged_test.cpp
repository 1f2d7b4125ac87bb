#include "npukit/paged.h"

#include "store/fixture.h"

namespace npukit::test {
namespace {

// Two layers of four blocks. The first is dense, and the second has its keys before its values.
class Paged : public PoolTest {
 protected:
  static PagedBuffer buffer_of(Bytes& memory) {
    const std::vector layers{PagedLayer::dense(memory.data(), 4, 10),
                             PagedLayer{memory.data() + 40, {{4, 5}, {2, 20}, {5, 1}}}};
    return must(PagedBuffer::describe(layers));
  }

  static Bytes block_of(const Bytes& memory, std::ptrdiff_t id) {
    Bytes value;
    for (const std::ptrdiff_t at : {id * 10, id * 10 + 5, 40 + id * 5, 60 + id * 5}) {
      value.insert(value.end(), memory.begin() + at, memory.begin() + at + 5);
    }
    return value;
  }

  static std::vector<std::optional<ErrorCode>> codes(const std::vector<Status>& results) {
    std::vector<std::optional<ErrorCode>> all(results.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!results[i]) all[i] = results[i].error().code;
    }
    return all;
  }

  using Codes = std::vector<std::optional<ErrorCode>>;
  using Ids = std::vector<BlockId>;

  Store store = open({.size = kMiB});
  Bytes full = value_for("cache", 80);
  Bytes blank = Bytes(80);
  const PagedBuffer source = buffer_of(full);
  const PagedBuffer target = buffer_of(blank);
  const Names keys = names("key", 2);
};

TEST_F(Paged, AValueIsThatBlockOfEachLayer) {
  EXPECT_EQ(codes(store.put_blocks(views_of(keys), source, Ids{3, 1})), Codes(2));
  EXPECT_EQ(must(store.get(keys[0])), block_of(full, 3));
  must(put(store, "long", 21));
  EXPECT_EQ(codes(store.get_blocks(views_of({keys[1], "absent", "long"}), target, Ids{0, 1, 2})),
            (Codes{std::nullopt, ErrorCode::NotFound, ErrorCode::SizeMismatch}));
  EXPECT_EQ(block_of(blank, 0), block_of(full, 1));
  for (const int id : {1, 2, 3}) EXPECT_EQ(block_of(blank, id), Bytes(20));
}

TEST_F(Paged, ABadIdFailsEveryItemBeforeAnythingIsCopied) {
  const Codes refused(2, ErrorCode::InvalidArgument);
  for (const Ids& ids : {Ids{0, 4}, Ids{0, -1}, Ids{0}}) {
    EXPECT_EQ(codes(store.put_blocks(views_of(keys), source, ids)), refused);
  }
  EXPECT_EQ(count_stored(store, keys), 0);
  must(put_all(store, keys, 20));
  const std::vector leases(2, must(store.lease_batch(views_of(keys)).front()));
  for (const Ids& ids : {Ids{0, 4}, Ids{0, 0}, Ids{0}}) {
    EXPECT_EQ(codes(store.get_blocks(views_of(keys), target, ids)), refused);
    EXPECT_EQ(codes(store.read_blocks(leases, target, ids, {0})), refused);
  }
  EXPECT_EQ(codes(store.read_blocks(leases, target, Ids{0, 1}, {1, SIZE_MAX})), refused);
  EXPECT_EQ(blank, Bytes(80));
}

TEST_F(Paged, LayersAreCopiedInTheBackground) {
  const std::vector drafts{
      must(store.draft_batch(views_of({"a"}), std::vector{source.block_bytes()}).front())};
  Store::Pending second = store.write_blocks_async(drafts, source, {2}, {1});
  EXPECT_EQ(codes(store.write_blocks(drafts, source, Ids{2}, {0})), Codes(1));
  EXPECT_EQ(codes(second.get()), Codes(1));
  EXPECT_EQ(codes(store.commit_batch(drafts)), Codes(1));

  const std::vector leases{must(store.lease_batch(views_of({"a"})).front())};
  EXPECT_EQ(codes(store.read_blocks_async(leases, target, {0}, {1}).get()), Codes(1));
  Bytes expected = block_of(full, 2);
  std::fill_n(expected.begin(), 10, std::byte{});
  EXPECT_EQ(block_of(blank, 0), expected);
}

TEST_F(Paged, AFutureOutlivesItsHandleAndStaysInItsNamespace) {
  Store::Pending saved = must(store.in_namespace("other")).put_blocks_async(keys, source, {1, 2});
  EXPECT_EQ(codes(saved.get()), Codes(2));
  EXPECT_EQ(count_stored(store, keys), 0);
  Store::Pending loaded = must(store.in_namespace("other")).get_blocks_async(keys, target, {3, 0});
  EXPECT_EQ(codes(loaded.get()), Codes(2));
  EXPECT_EQ(block_of(blank, 0), block_of(full, 2));
}

TEST_F(Paged, ABufferKeepsItsOwnerAndRefusesWhatIsNoMemory) {
  const auto owner = std::make_shared<Bytes>(8);
  const auto kept = PagedBuffer::describe(std::vector{PagedLayer::dense(owner->data(), 2, 4)},
                                          Memory::Host, owner);
  EXPECT_EQ(owner.use_count(), 2);
  for (const PagedLayer& bad :
       {PagedLayer::dense(nullptr, 2, 4), PagedLayer::dense(full.data(), -1, 4),
        PagedLayer::dense(full.data(), INT64_MAX, 4)}) {
    EXPECT_FALSE(PagedBuffer::describe({&bad, 1}));
  }
}

}  // namespace
}  // namespace npukit::test
