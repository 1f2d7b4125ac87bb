// Two agents, one with a disk, and their clients in one process, for ThreadSanitizer. It knows
// memory by its address, so each pool is mapped once, and its clients are threads of one Store.
#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <filesystem>
#include <random>
#include <thread>

#include "directory/server.h"
#include "npukit/store.h"

namespace npukit::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kKeys = 96;
constexpr unsigned kClients = 6;

std::vector<std::byte> value_of(std::size_t number) {
  return {1000 + 1000 * number, static_cast<std::byte>(number)};
}

Store serving(const AgentOptions& options) {
  Store store = Store::open({.size = 1 << 20, .private_pool = true, .max_objects = 4096}).value();
  EXPECT_TRUE(store.serve(options));
  return store;
}

// Faults make any call fail, so only the bytes of hits are checked.
void call_at_random(Store& store, std::mt19937& random) {
  const std::size_t number = random() % kKeys;
  const std::string name = std::to_string(number);
  const std::array<std::string_view, 1> keys{name};
  const std::vector<std::byte> value = value_of(number);
  const ConstPiece piece{value.data(), value.size()};
  const PutItem item{name, {&piece, 1}};
  switch (random() % 10) {
    case 0:
      std::ignore = store.put(item);
      break;
    case 1:
      store.put_batch_to({&item, 1}, {.replicas = 2, .wait_until_listed = true});
      break;
    case 2:
      std::ignore = store.remove(name);
      break;
    case 3:
      random() % 2 == 0 ? store.evict(keys) : store.prefetch(keys);
      break;
    case 4:
      std::ignore = store.exists(name);
      std::ignore = store.hosts();
      break;
    case 5:
      if (const auto leases = store.lease_batch(keys); leases.front()) {
        std::byte last{};
        const Piece out{&last, 1};
        const ReadItem read{*leases.front(), value.size() - 1, {&out, 1}};
        EXPECT_TRUE(!store.read_batch({&read, 1}).front() || last == value.back());
      }
      break;
    default:
      EXPECT_TRUE(store.get(name).value_or(value) == value);
  }
}

TEST(ConcurrentCluster, HitsAreWholeThroughAClearAndARestartOfTheDirectory) {
  Server directory;
  const std::filesystem::path folder =
      testing::TempDir() + "npukit-cluster-" + std::to_string(getpid());
  {
    std::array stores{
        serving({.cluster = directory.url(),
                 .lookup_timeout = 1s,
                 .disk = folder,
                 .disk_size = 4 << 20}),
        serving({.cluster = directory.url(), .listen = "auto", .lookup_timeout = 1s})};
    std::vector<std::jthread> clients;
    clients.reserve(kClients);
    for (unsigned seed = 0; seed < kClients; ++seed) {
      clients.emplace_back([&stores, seed](const std::stop_token& stop) {
        std::mt19937 random(seed);
        while (!stop.stop_requested()) call_at_random(stores.at(seed % 2), random);
      });
    }
    const auto hits_go_on = [&] {
      const auto hits = [&] {
        return std::min(stores[0].traffic()->disk_hits.values,
                        stores[1].traffic()->remote_hits.values);
      };
      return comes_true([&, wanted = hits() + 100] { return hits() >= wanted; });
    };
    EXPECT_TRUE(hits_go_on());
    EXPECT_TRUE(comes_true([&] { return stores[1].clear().has_value(); }));
    EXPECT_TRUE(hits_go_on());
    directory.kill();
    directory.start();
    EXPECT_TRUE(hits_go_on());
    clients.clear();
    for (Store& store : stores) EXPECT_TRUE(store.check()->empty());
  }
  std::filesystem::remove_all(folder);
}

}  // namespace
}  // namespace npukit::test
