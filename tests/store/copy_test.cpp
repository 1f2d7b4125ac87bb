#include <algorithm>
#include <cstring>

#include "store/core/copy/host_copier.h"
#include "store/fixture.h"

namespace npukit::test {
namespace {

TEST(HostCopier, RaggedPlansOfEverySizeCopyBothWays) {
  std::mt19937_64 random(1);
  store::HostCopier copier;
  for (const std::size_t total : {1000 * 1, 300 * 1000, 1100 * 1000, 6000 * 1000}) {
    const Bytes original = value_for("plan", total);
    Bytes user = original;
    Bytes pool(total);
    std::vector<store::Transfer> plan;
    for (std::size_t at = 0; at < total; at += plan.back().size) {
      const std::size_t size = std::min(total - at, 1 + random() % (2U << random() % 19));
      plan.push_back({&user[at], &pool[total - at - size], size});
    }
    copier.copy(store::Direction::ToPool, plan, 0);
    std::memset(user.data(), 0, total);
    copier.copy(store::Direction::FromPool, plan, 0);
    EXPECT_EQ(std::memcmp(user.data(), original.data(), total), 0) << total;
  }
}

}  // namespace
}  // namespace npukit::test
