#include "store/cache/change_stream.h"

#include "store/access.h"
#include "store/cache/cache.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

TEST(ChangeStream, EverySubscriberHearsOfThePoolAndOfOtherTiers) {
  Store client = must(Store::open({.size = kMiB, .private_pool = true}));
  must(put(client, "before", 3));
  store::ChangeStream stream(must(store::Access::cache(client))->pool.index);
  std::array<Names, 2> heard;
  for (Names& lines : heard) {
    stream.subscribe([&lines](std::span<const store::Event> events) {
      for (const store::Event& event : events) {
        const char* const tier = event.copy.tier == Tier::Disk ? "disk" : "memory";
        const std::string_view key = store::FullKey::parse(event.key).key;
        lines.push_back(fmt::format("{}{} {}", event.is_present ? '+' : '-', tier, key));
      }
    });
  }
  stream.watch_pool();
  stream.catch_up();
  must(put(client, "after", 4));
  must(client.remove("before"));
  stream.catch_up();
  const store::Event on_disk{store::Digest::of("after"), {4, 0, Tier::Disk}, true};
  stream.publish({&on_disk, 1});

  const Names expected{"+memory before", "+memory after", "-memory ", "+disk "};
  EXPECT_EQ(heard[0], expected);
  EXPECT_EQ(heard[1], expected);
}

}  // namespace
}  // namespace npukit::test
