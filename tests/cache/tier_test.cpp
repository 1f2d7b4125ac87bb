// The contract that every tier keeps, at the seam and through a Store.
#include <filesystem>

#include "cache/memory_tier.h"
#include "directory/server.h"
#include "store/access.h"
#include "store/cache/cache.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using store::Copies;
using store::Location;
using store::Locations;
using store::TimeoutKind;

constexpr std::size_t kValueBytes = 5000;

Store private_store() { return must(Store::open({.size = kMiB, .private_pool = true})); }

// A client, and a way to put a value into one of its tiers but not into its pool.
class TierRig {
 public:
  virtual ~TierRig() = default;
  virtual void add(const std::string& key, const Bytes& value) = 0;

  store::Cache& cache() { return *must(store::Access::cache(client)); }

  Store client = private_store();
};

class MemoryRig final : public TierRig {
 public:
  MemoryRig() {
    auto made = std::make_unique<MemoryTier>();
    tier_ = made.get();
    cache().add_tier(std::move(made));
  }
  void add(const std::string& key, const Bytes& value) override { tier_->add(key, value); }

 private:
  MemoryTier* tier_;
};

class DiskRig final : public TierRig {
 public:
  DiskRig() {
    must(client.serve({.lookup_timeout = 10s, .disk = folder_, .disk_size = 16 * kMiB}));
  }
  ~DiskRig() override {
    client = private_store();
    std::filesystem::remove_all(folder_);
  }
  void add(const std::string& key, const Bytes& value) override {
    must(client.put(key, value));
    must(client.evict(views_of({key})).front());
  }

 private:
  const std::string folder_ = testing::TempDir() + "npukit-tier-" + std::to_string(getpid());
};

class RemoteRig final : public TierRig {
 public:
  RemoteRig() {
    for (Store* const host : {&client, &other_}) {
      must(host->serve({.cluster = directory_.url(), .lookup_timeout = 10s}));
    }
    for (Store* const host : {&client, &other_}) {
      EXPECT_TRUE(comes_true([host] { return must(host->agent_status()).stats.peers == 1; }));
    }
  }
  ~RemoteRig() override { client = private_store(); }
  void add(const std::string& key, const Bytes& value) override {
    const ConstPiece piece{value.data(), value.size()};
    const PutItem item{key, {&piece, 1}};
    must(other_.put_batch_to({&item, 1}, {.wait_until_listed = true}).front());
  }

 private:
  Server directory_;
  Store other_ = private_store();
};

template <typename Rig>
class TierContract : public testing::Test {
 protected:
  TierContract() {
    for (const std::string& name : {keys[0], keys[2]}) rig.add(name, value_for(name, kValueBytes));
  }

  Locations locate() {
    return rig.cache().locate(views, store::all_indices(3), Copies::Nearest, TimeoutKind::Transfer);
  }

  Rig rig;
  const Names keys{"first", "absent", "last"};
  const std::vector<std::string_view> views = views_of(keys);
};

using Rigs = testing::Types<MemoryRig, DiskRig, RemoteRig>;
TYPED_TEST_SUITE(TierContract, Rigs);

TYPED_TEST(TierContract, LocatesWhatItHasAndNothingElse) {
  const Locations where = this->locate();
  EXPECT_TRUE(succeeded(where.complete));
  EXPECT_TRUE(where.of(1).empty());
  for (const std::size_t i : {0, 2}) {
    ASSERT_EQ(where.of(i).size(), 1U);
    EXPECT_EQ(where.of(i).front().info.size, kValueBytes);
  }
  EXPECT_EQ(must(this->rig.client.exists_batch(this->views)), std::vector({true, false, true}));
  EXPECT_EQ(must(this->rig.client.longest_prefix(this->views)), 1U);
}

TYPED_TEST(TierContract, GivesEachReadOfABatchItsOwnResult) {
  const Locations where = this->locate();
  const Location& copy = where.of(0).front();
  Bytes out(kValueBytes);
  Bytes spare(kValueBytes);
  const std::array<Piece, 2> split{{{out.data(), 7}, {out.data() + 7, kValueBytes - 7}}};
  const std::array<Piece, 2> others{{{spare.data(), kValueBytes}, {spare.data(), 1}}};
  const std::array<store::ReadRequest, 3> reads{
      {{"first", split}, {"absent", {&others[0], 1}}, {"last", {&others[1], 1}}}};
  const store::Statuses results = copy.tier->read(*copy.source, reads);
  ASSERT_EQ(results.size(), 3U);
  EXPECT_TRUE(succeeded(results[0]));
  EXPECT_EQ(out, value_for("first", kValueBytes));
  EXPECT_TRUE(failed_with(results[1], ErrorCode::NotFound));
  EXPECT_TRUE(failed_with(results[2], ErrorCode::SizeMismatch));
}

TYPED_TEST(TierContract, ARangeComesFromThePinnedWriteOrNotAtAll) {
  const Locations where = this->locate();
  const Location& copy = where.of(0).front();
  const auto pins = copy.tier->pin(*copy.source, this->views, 1min);
  ASSERT_TRUE(succeeded(pins[0]));
  EXPECT_TRUE(failed_with(pins[1], ErrorCode::NotFound));
  EXPECT_EQ(pins[0]->size, kValueBytes);

  std::byte got{};
  const Piece piece{&got, 1};
  const auto read = [&](std::uint64_t serial, std::uint64_t offset) {
    const store::ReadRequest request{"first", {&piece, 1}, Memory::Host, {{serial, offset}}};
    return copy.tier->read(*copy.source, {&request, 1}).front();
  };
  EXPECT_TRUE(succeeded(read(pins[0]->serial, 99)));
  EXPECT_EQ(got, value_for("first", kValueBytes)[99]);
  EXPECT_TRUE(failed_with(read(pins[0]->serial, kValueBytes), ErrorCode::SizeMismatch));
  EXPECT_TRUE(failed_with(read(pins[0]->serial + kGiB, 0), ErrorCode::NotFound));
}

TYPED_TEST(TierContract, GetsViewsAndLeasesReachIt) {
  Store& client = this->rig.client;
  EXPECT_EQ(must(client.get("first")), value_for("first", kValueBytes));
  EXPECT_TRUE(failed_with(client.get("absent"), ErrorCode::NotFound));
  EXPECT_EQ(must(client.view("last")).size(), kValueBytes);

  const Lease lease = must(std::move(client.lease_batch(this->views).front()));
  must(client.remove("first"));
  std::byte got{};
  const Piece piece{&got, 1};
  const ReadItem read{lease, 4321, {&piece, 1}};
  EXPECT_TRUE(succeeded(client.read_batch({&read, 1}).front()));
  EXPECT_EQ(got, value_for("first", kValueBytes)[4321]);
}

TYPED_TEST(TierContract, ThePoolIsAskedFirst) {
  must(this->rig.client.put("first", value_for("nearer", 10)));
  EXPECT_EQ(must(this->rig.client.get("first")), value_for("nearer", 10));
}

TYPED_TEST(TierContract, ARemovalSaysWhetherTheKeyWasThereAndHolds) {
  const std::vector<Status> removed =
      this->rig.client.remove_batch(std::span(this->views).first(2));
  EXPECT_TRUE(succeeded(removed[0]));
  EXPECT_TRUE(failed_with(removed[1], ErrorCode::NotFound));
  EXPECT_EQ(must(this->rig.client.exists_batch(this->views)), std::vector({false, false, true}));
  EXPECT_TRUE(failed_with(this->rig.client.get("first"), ErrorCode::NotFound));
}

TYPED_TEST(TierContract, AClearEmptiesIt) {
  must(this->rig.client.clear());
  EXPECT_TRUE(this->locate().found_so_far().empty());
  EXPECT_TRUE(failed_with(this->rig.client.get("last"), ErrorCode::NotFound));
}

}  // namespace
}  // namespace npukit::test
