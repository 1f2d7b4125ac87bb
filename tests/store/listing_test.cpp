#include "store/tiers/pool/listing.h"

#include <set>

#include "store/access.h"
#include "store/cache/cache.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

using KeyListing = PoolTest;

TEST_F(KeyListing, IsSortedAndWholeWithPagesOfAnySizeWhileKeysComeAndGo) {
  Store own = open({.size = 16 * kMiB});
  Store other = must(own.in_namespace("other"));
  std::mt19937_64 random(1);  // NOLINT(cert-msc*): the test must repeat.
  std::set<std::string> stored;
  while (stored.size() < 400) {
    std::string key(1 + random() % (random() % 2 == 0 ? 4 : kMaxKeyBytes), 'a');
    for (char& byte : key) byte = std::array{'\0', 'a', 'b', '\xff'}[random() % 4];
    must(put(random() % 4 == 0 ? other : own, key, 1));
    if (must(own.exists(key))) stored.insert(key);
  }
  store::Cache& cache = *must(store::Access::cache(own));
  for (const std::uint64_t page_bytes : {1, 500, 20'000, 1'000'000}) {
    for (const std::string_view prefix : {"", "a", "none"}) {
      Names listed;
      const auto visit = [&](std::string_view key) {
        // It comes back in whichever entry is free.
        must(own.remove(listed.emplace_back(key)));
        must(put(own, key, 1));
        return true;
      };
      store::for_each_sorted_key(cache.pool, cache.space, prefix, visit, page_bytes);
      Names expected(stored.begin(), stored.end());
      std::erase_if(expected, [&](const std::string& key) { return !key.starts_with(prefix); });
      EXPECT_EQ(listed, expected) << page_bytes << " " << prefix;
    }
  }
  int visits = 0;
  store::for_each_sorted_key(cache.pool, cache.space, "", [&](auto) { return ++visits < 3; }, 1);
  EXPECT_EQ(visits, 3);
}

}  // namespace
}  // namespace npukit::test
