#include "store/tools/replay/plain_request.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

namespace npukit::store {
namespace {

constexpr std::string_view kUsualLine =
    R"({"timestamp": 10, "hash_ids": [0, 7,18446744073709551615], "output_length":5})";

TEST(PlainRequest, TakesTheUsualLine) {
  std::vector<std::uint64_t> ids = {3};
  ASSERT_TRUE(read_plain_request(std::string(kUsualLine) + "\r", ids));
  EXPECT_THAT(ids, testing::ElementsAre(0, 7, UINT64_MAX));
  ASSERT_TRUE(read_plain_request(R"( { "hash_ids" : [ ] } )", ids));
  EXPECT_TRUE(ids.empty());
}

TEST(PlainRequest, LeavesAllElseToTheJsonParser) {
  std::vector<std::uint64_t> ids;
  for (const char* line :
       {"", "{}", R"({"a":1})", R"({"hash_ids":[1],"hash_ids":[2]})", R"({"hash_ids":[01]})",
        R"({"hash_ids":[1,]})", R"({"hash_ids":[-1]})", R"({"hash_ids":[1e3]})",
        R"({"hash_ids":[18446744073709551616]})", R"({"hash_ids":[1],"hash\u005fids":2})",
        R"({"hash_ids":[1],})", R"({"hash_ids":[1]}{)", R"({"hash_ids":[1])"}) {
    EXPECT_FALSE(read_plain_request(line, ids)) << line;
  }
}

TEST(PlainRequest, AgreesWithTheJsonParserOnWhateverItTakes) {
  constexpr std::string_view kMarks = "{}[],:\"\\ \r\t019-+.e_\x80";
  std::mt19937 random(1);
  std::vector<std::uint64_t> ids;
  int taken = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string line(kUsualLine);
    for (int edit = 0; edit <= trial % 3; ++edit) {
      const std::size_t at = random() % line.size();
      const std::size_t erased = random() % 3;
      const std::size_t inserted = random() % 2;
      line.replace(at, erased, inserted, kMarks[random() % kMarks.size()]);
    }
    if (!read_plain_request(line, ids)) continue;
    ++taken;
    ASSERT_TRUE(nlohmann::json::accept(line)) << line;
    ASSERT_EQ(nlohmann::json::parse(line)["hash_ids"].dump(), nlohmann::json(ids).dump()) << line;
  }
  EXPECT_GT(taken, 1000);
}

}  // namespace
}  // namespace npukit::store
