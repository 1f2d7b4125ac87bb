// Leases, heartbeats and timeouts, on a clock that the test advances.
#include <future>

#include "native/gva/gva_space.h"
#include "store/access.h"
#include "store/fixture.h"
#include "store/tiers/pool/index_writer.h"
#include "support/manual_clock.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;
using memcache::Gva;
using store::TimeoutKind;

class Time : public testing::Test {
 protected:
  std::uint64_t pinned() { return must(client.stats()).pinned_objects; }

  Status read(Gva address) {
    std::byte out{};
    const Piece piece{&out, 1};
    const memcache::GvaCopy<Piece> copy{address, {&piece, 1}};
    return gvas.read({&copy, 1}, Memory::Host);
  }
  Status write(Gva address, std::size_t size = 1) {
    const Bytes bytes(size, std::byte{7});
    const ConstPiece piece{bytes.data(), size};
    const memcache::GvaCopy<ConstPiece> copy{address, {&piece, 1}};
    return gvas.write({&copy, 1}, Memory::Host);
  }
  Gva allocate(std::uint64_t size, std::chrono::milliseconds idle = {}) {
    return must(gvas.allocate(keys, {&size, 1}, idle).front());
  }
  Status finish() { return gvas.finish(keys, {true}).front(); }
  Gva address() { return gvas.describe(keys, memcache::GvaSpace::OnDisk::Show).front().gva; }

  ManualClock clock;
  Store client = must(Store::open({.size = 8 * kMiB, .private_pool = true, .timeout = 1h}));
  store::Cache& cache = *must(store::Access::cache(client));
  memcache::GvaSpace gvas{cache};
  const std::array<std::string_view, 1> keys{"key"};
};

TEST_F(Time, ALeaseLastsForItsDurationAndNoLonger) {
  must(put(client, "key", 5));
  must(gvas.lease(keys, 5min).front());
  clock.advance(5min - 1ms);
  EXPECT_TRUE(succeeded(read(address())));
  clock.advance(2ms);
  EXPECT_TRUE(failed_with(read(address()), ErrorCode::Timeout));
  clock.advance(1s);
  EXPECT_TRUE(eventually([&] { return pinned() == 0; }));
  must(gvas.lease(keys, {}).front());
  EXPECT_TRUE(succeeded(read(address())));
}

TEST_F(Time, LeasesLeftOverFromASharedPrefixPinItOnlyWhileItIsRead) {
  must(put(client, "key", 5));
  for (int request = 0; request < 3; ++request) must(gvas.lease(keys, 5min).front());
  must(gvas.release(keys));
  EXPECT_EQ(pinned(), 1U);
  clock.advance(3s);
  EXPECT_TRUE(eventually([&] { return pinned() == 0; }));
  EXPECT_TRUE(succeeded(read(address())));
  EXPECT_EQ(pinned(), 1U);
}

TEST_F(Time, AnAllocationLapsesOnlyWhenNobodyWritesToIt) {
  const Gva gva = allocate(kMiB);
  for (int layer = 0; layer < 3; ++layer) {
    clock.advance(4min);
    EXPECT_TRUE(succeeded(write(gva + layer)));
  }
  clock.advance(6min);
  EXPECT_TRUE(failed_with(write(gva), ErrorCode::Timeout));
  EXPECT_TRUE(eventually([&] { return must(client.stats()).free_bytes == 8 * kMiB; }));
  EXPECT_TRUE(failed_with(finish(), ErrorCode::Timeout));
}

TEST_F(Time, AWriterThatNeverFinishesStopsHoldingBackPaddedValues) {
  allocate(4 * kMiB, 1s);
  clock.advance(2s);
  ASSERT_TRUE(eventually([&] { return must(client.stats()).free_bytes == 8 * kMiB; }));
  clock.advance(6min);
  const Gva gva = allocate(4 * kMiB);
  must(write(gva, 10));
  must(write(gva + 2 * kMiB, 10));
  must(finish());
  EXPECT_TRUE(must(client.exists("key")));
}

TEST_F(Time, AnAgentIsUpUntilItsHeartbeatIsLate) {
  store::AgentLink& agent = cache.pool.agent;
  EXPECT_FALSE(agent.is_up(TimeoutKind::Transfer));
  cache.pool.control.agent_seen_ns = store::now_ns();
  clock.advance(1499ms);
  EXPECT_TRUE(agent.is_up(TimeoutKind::LookUp));

  agent.host().note_failure({ErrorCode::Unreachable, "it was slow"});
  EXPECT_FALSE(agent.is_up(TimeoutKind::LookUp));
  EXPECT_TRUE(agent.is_up(TimeoutKind::Transfer));
  clock.advance(1ms);
  EXPECT_FALSE(agent.is_up(TimeoutKind::Transfer));
}

TEST_F(Time, AnAgentKeepsUpItsHeartbeat) {
  auto starting = std::async(std::launch::async, [&] { return client.serve({}); });
  while (starting.wait_for(1ms) != std::future_status::ready) clock.advance(10ms);
  must(starting.get());
  for (int round = 0; round < 3; ++round) {
    const std::uint64_t before = store::now_ns();
    EXPECT_TRUE(eventually([&] {
      clock.advance(1min);
      return cache.pool.control.agent_seen_ns > before;
    }));
  }
}

TEST_F(Time, APutWaitsForTheWriterLockUntilItsTimeout) {
  const store::IndexWriter holder = must(store::IndexWriter::lock(*cache.pool.attachment, 0ms));
  const store::Deadline start = store::Clock::now();
  auto waiting = std::async(std::launch::async, [&] { return put(client, "key", 5); });
  while (waiting.wait_for(1ms) != std::future_status::ready) clock.advance(10min);
  EXPECT_TRUE(failed_with(waiting.get(), ErrorCode::Timeout, "3600000 ms"));
  EXPECT_GE(store::Clock::now() - start, 1h);
}

}  // namespace
}  // namespace npukit::test
