#include "store/tools/replay/trace.h"

#include <gmock/gmock.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <random>

#include "base/file.h"
#include "store/tools/replay/clairvoyant.h"
#include "store/tools/replay/lru.h"
#include "support/results.h"

namespace npukit::store {
namespace {

using namespace std::string_literals;
using test::failed_with;
using test::must;
using Requests = std::vector<std::vector<BlockId>>;

Result<Trace> parse(const std::string& content) {
  const FileDescriptor file(memfd_create("trace", MFD_CLOEXEC));
  EXPECT_EQ(write(file.get(), content.data(), content.size()), std::ssize(content));
  return read_trace("/proc/self/fd/" + std::to_string(file.get()));
}

Requests requests_of(const Trace& trace) {
  Requests requests;
  for (std::size_t i = 0; i < trace.size(); ++i) {
    requests.emplace_back(trace[i].begin(), trace[i].end());
  }
  return requests;
}

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8 : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8);
  }
  return bytes;
}

testing::AssertionResult refused(const std::string& content, std::string_view phrase) {
  return failed_with(parse(content), ErrorCode::InvalidArgument, phrase);
}

TEST(Trace, ReadsIdsAndIgnoresOtherFields) {
  const Trace trace = must(parse(R"({"timestamp": 1.5, "hash_ids": [70, 80, 90], "tags": [1, "a"]}
{"more": {"hash_ids": [5], "x": null}, "hash_ids": [70, 60, 70]}
{"hash_ids": []}
)"));
  EXPECT_EQ(requests_of(trace), (Requests{{0, 1, 2}, {0, 3, 0}, {}}));
  EXPECT_EQ(trace.references(), 6);
  EXPECT_EQ(trace.distinct_blocks(), 4);
}

TEST(Trace, TellsAll64BitIdsApart) {
  const Trace trace = must(parse(
      R"({"hash_ids": [-1, 18446744073709551615, 18446744073709551614, -9223372036854775808, -1]})"));
  EXPECT_EQ(requests_of(trace), (Requests{{0, 1, 2, 3, 0}}));
}

TEST(Trace, ReadsTheSameHoweverItWasSaved) {
  const std::u16string wide =
      u"\ufeff{\"hash_ids\":[1,2],\"note\":\"\u010a\u2222\U0001f600\"}\r\n{\"hash_ids\":[1]}\r\n";
  for (const std::string& content : {
           "{\"hash_ids\":[1,2]}\n{\"hash_ids\":[1]}"s,
           "\xef\xbb\xbf{\"hash_ids\":[1,2]}\r\n{\"hash_ids\":[1]}\r\n"s,
           "\n\r\n  {\"hash_ids\":[1,2]} \n \t\n{\"hash_ids\":[1]}\n\n"s,
           utf16(wide, false),
           utf16(wide, true),
           utf16(wide.substr(1), false),
       }) {
    EXPECT_EQ(requests_of(must(parse(content))), (Requests{{0, 1}, {0}})) << content;
  }
}

TEST(Trace, ReadsLinesThatSpanManyReads) {
  std::string line = "{\"hash_ids\":[0";
  for (int id = 1; id < 30'000; ++id) line += "," + std::to_string(id);
  line += "]}\n";
  const Trace trace = must(parse(line + line + line));
  EXPECT_EQ(trace.references(), 90'000);
  EXPECT_EQ(trace.distinct_blocks(), 30'000);
}

TEST(Trace, ReadsStandardInput) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor reader(ends[0]);
  const std::string line = "{\"hash_ids\":[4,4]}\n";
  ASSERT_EQ(write(FileDescriptor(ends[1]).get(), line.data(), line.size()), std::ssize(line));
  const FileDescriptor original(dup(STDIN_FILENO));
  dup2(reader.get(), STDIN_FILENO);
  const Result<Trace> trace = read_trace("-");
  dup2(original.get(), STDIN_FILENO);
  EXPECT_EQ(requests_of(must(trace)), (Requests{{0, 0}}));
}

TEST(Trace, ReportsABadLineWithItsNumberAndCause) {
  for (const auto& [line, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"hash_ids": [1, 2)", "not valid JSON at column 19: unexpected end of input"},
           {R"({"hash_ids": [1]} x)", "not valid JSON at column 19: invalid literal"},
           {R"({"hash_ids": [1e999]})", "not valid JSON at column 19: number overflow"},
           {"{\"hash_ids\": [1]}\0x"s, "not valid JSON: it has a zero byte"},
           {R"([1, 2])", "expected one JSON object a line, found a list"},
           {R"({"ids": [1]})", "no \"hash_ids\" field"},
           {R"({"hash_ids": 7})", "\"hash_ids\" is a number, not a list"},
           {R"({"hash_ids": [], "hash_ids": []})", "\"hash_ids\" appears twice"},
           {R"({"hash_ids": [1, "2"]})", "\"hash_ids\"[1] is a string, not a 64-bit integer"},
           {R"({"hash_ids": [[1]]})", "\"hash_ids\"[0] is a list"},
           {R"({"hash_ids": [1.5]})", "\"hash_ids\"[0] is 1.5"},
           {R"({"hash_ids": [18446744073709551616]})", "\"hash_ids\"[0] is 18446744073709551616"},
           {"{\"a\":" + std::string(100'000, '['), "nested deeper than the limit of 64"},
       }) {
    EXPECT_TRUE(refused("{\"hash_ids\":[1]}\r\n\n" + line + "\n", "line 3: " + cause));
  }
}

TEST(Trace, LimitsALinesLength) {
  EXPECT_TRUE(refused("\n" + std::string(kMaxTraceLineBytes + 1, ' '),
                      "line 2: longer than the limit of 16 MiB"));
}

TEST(Trace, SaysWhatAForeignFileIs) {
  EXPECT_TRUE(refused("", "is empty"));
  EXPECT_TRUE(refused("\xef\xbb\xbf\r\n\r\n", "is empty"));
  EXPECT_TRUE(failed_with(parse("\x1f\x8b\x08\0\0"s), ErrorCode::Corrupt, "its gzip data ends"));
  EXPECT_TRUE(refused("\x28\xb5\x2f\xfd", "zstd"));
  EXPECT_TRUE(refused("\177ELF\2\1\1\0\0"s, "a program"));
  EXPECT_TRUE(refused("\177\2\1\1\1\0\0"s, "binary file"));
  EXPECT_TRUE(refused("{\"hash_ids\":[1],\"note\":\"\xd6\xd0\"}", "--encoding"));
  EXPECT_TRUE(refused(utf16(u"\ufeff{\"hash_ids\":[1]}", false) + "x", "line 1"));
  EXPECT_TRUE(failed_with(read_trace("/no/such/trace"), ErrorCode::NotFound, "/no/such/trace"));
  EXPECT_FALSE(read_trace("/"));
}

TEST(Lru, CountsOnlyLeadingBlocks) {
  Trace trace;
  for (const auto& request : Requests{{0, 1, 2}, {3}, {0, 1, 2}}) trace.add_request(request);
  EXPECT_EQ(lru_hit_blocks(trace, 4), 3);
  EXPECT_EQ(lru_hit_blocks(trace, 3, TouchOrder::HeadFirst), 0);
  EXPECT_EQ(lru_hit_blocks(trace, 3, TouchOrder::TailFirst), 2);
}

TEST(Clairvoyant, EqualsTheBestOfAllChoices) {
  constexpr unsigned kBlocks = 6;
  std::mt19937 random(5);
  for (int round = 0; round < 50; ++round) {
    const int space = 1 + round % 3;
    Trace trace;
    std::vector<int> best(1 << kBlocks, -1000);  // The most hits, for each set of blocks kept.
    best[0] = 0;
    for (int i = 0; i < 30; ++i) {
      const BlockId id = random() % kBlocks;
      trace.add_request({&id, 1});
      std::vector<int> next(best.size(), -1000);
      for (unsigned had = 0; had < best.size(); ++had) {
        for (unsigned kept = 0; kept < best.size(); ++kept) {
          if (std::popcount(kept) > space || (kept & ~(had | 1U << id)) != 0) continue;
          next[kept] = std::max(next[kept], best[had] + static_cast<int>(had >> id & 1));
        }
      }
      best = next;
    }
    EXPECT_EQ(clairvoyant_hit_blocks(trace, space), std::ranges::max(best)) << round;
  }
}

}  // namespace
}  // namespace npukit::store
