// A pool's agent and its clients, with no directory.
#include <pthread.h>

#include <filesystem>
#include <future>

#include "store/core/fan_out.h"
#include "store/core/net/address.h"
#include "store/fixture.h"
#include "store/tiers/pool/index/crash_point.h"

namespace npukit::test {
namespace {

using PoolAgent = PoolTest;

TEST(Addresses, LoopbackGoesByTheAddressAndNotByItsSpelling) {
  for (const char* address : {"127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "[0:0::1]:1",
                              "[::ffff:127.0.0.1]:1", "localhost:1", "unix:/a"}) {
    EXPECT_TRUE(store::net::is_loopback(address)) << address;
  }
  for (const char* address : {"127.example:1", "0.0.0.0:1", "[::]:1", "[::11]:1", "127.0.0.1"}) {
    EXPECT_FALSE(store::net::is_loopback(address)) << address;
  }
}

TEST_F(PoolAgent, AdvertisesOnlyWhatPeersCanParse) {
  Store store = open({.size = kMiB});
  for (const char* address : {"::1:7000", "a b:7000", "[::1:7000", "unix:7000", "host:0", "host"}) {
    EXPECT_TRUE(failed_with(store.serve({.advertise = address}), ErrorCode::InvalidArgument,
                            "cannot be advertised"))
        << address;
  }
  EXPECT_TRUE(succeeded(store.serve({.advertise = "[::1]:7000"})));
}

TEST_F(PoolAgent, ARemovalWhileItIsAwaySaysThatTheDiskWasNotAsked) {
  const AgentOptions with_disk{.disk = std::filesystem::temp_directory_path() / pool,
                               .disk_size = 16 * kMiB};
  Store client = open({.size = kMiB});
  const Names keys = names("cold", 2);
  {
    Store agent = open();
    must(agent.serve(with_disk));
    must(put_all(client, keys, 100));
    for (const Status& status : client.evict(views_of(keys))) must(status);
  }
  EXPECT_TRUE(failed_with(client.remove(keys[0]), ErrorCode::NotFound, "the next agent"));
  {
    Store agent = open();
    must(agent.serve(with_disk));
    EXPECT_TRUE(failed_with(client.get(keys[0]), ErrorCode::NotFound));
    EXPECT_EQ(must(client.get(keys[1])), value_for(keys[1], 100));
  }
  std::filesystem::remove_all(with_disk.disk);
}

TEST_F(PoolAgent, APutOfTheWholePoolSucceedsWhileItStandsStillWithAValuePinned) {
  const AgentOptions with_disk{.disk = std::filesystem::temp_directory_path() / pool,
                               .disk_size = 16 * kMiB};
  RUN_IN_CHILD({
    static std::promise<void> pinned;
    static std::promise<void> resumed;
    static std::atomic<bool> is_first{true};
    Store client = open({.size = kMiB});
    Store agent = open();
    must(agent.serve(with_disk));
    store::crash_hook = [](const char* step) {
      if (std::string_view(step) != "view: pinned" || !is_first.exchange(false)) return;
      pinned.set_value();
      resumed.get_future().wait();
    };
    must(put(client, "old", 100 * kKiB));
    ASSERT_EQ(pinned.get_future().wait_for(std::chrono::seconds(30)), std::future_status::ready);
    EXPECT_TRUE(succeeded(put(client, "all", kMiB)));
    resumed.set_value();
    must(client.evict({{"all"}}).front());
    EXPECT_TRUE(holds(client, "all", kMiB));
    EXPECT_TRUE(failed_with(client.get("old"), ErrorCode::NotFound));
  });
  std::filesystem::remove_all(with_disk.disk);
}

TEST(BackgroundTask, IsDoneByTheCallerWhenNoThreadCanBeStarted) {
  RUN_IN_CHILD({
    pthread_attr_t too_large;
    pthread_attr_init(&too_large);
    pthread_attr_setstacksize(&too_large, std::size_t{1} << 60);
    ASSERT_EQ(pthread_setattr_default_np(&too_large), 0);
    EXPECT_EQ(store::BackgroundTask<pthread_t>(pthread_self).get(), pthread_self());
  });
}

}  // namespace
}  // namespace npukit::test
