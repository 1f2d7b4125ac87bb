// Seeded property tests of the readers' building blocks. tests/python has whole files.
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <map>
#include <random>
#include <set>

#include "profile/analysis/activity.h"
#include "profile/analysis/grouper.h"
#include "profile/read/csv.h"
#include "profile/read/id_map.h"
#include "profile/read/numbers.h"

namespace npukit::profile {
namespace {

class Reading : public testing::Test {
 protected:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  std::string random_cell() {
    constexpr std::array kCharacters{"a", "b", "1", ".", ",", ",", "\"", "\n", "\r", "\u00e4"};
    std::string text = "<";
    for (std::size_t size = below(below(500) == 0 ? 200'000 : 40); size > 0; --size) {
      text += kCharacters[below(kCharacters.size())];
    }
    return text + ">";
  }

  std::mt19937_64 random_{7};  // NOLINT(bugprone-random-generator-seed): to be repeatable.
};

TEST_F(Reading, CsvCellsSurviveQuotingAcrossBlocksAndBuffers) {
  std::vector<std::vector<std::string>> rows(1500);
  std::string text;
  for (auto& row : rows) {
    for (std::size_t cells = 1 + below(6); cells > 0; --cells) {
      text += '"';
      for (const char c : row.emplace_back(random_cell())) text.append(c == '"' ? 2 : 1, c);
      text += cells > 1 ? "\"," : "\"";
    }
    text += std::array{"\n", "\r\n", "\r"}[below(3)];
  }
  const std::string path = testing::TempDir() + "npukit-csv-" + std::to_string(getpid());
  std::ofstream(path) << text;
  auto reader = CsvReader::open({path});
  std::filesystem::remove(path);
  ASSERT_TRUE(reader);
  reader->configure(',', 3);
  for (const auto& row : rows) {
    ASSERT_EQ(reader->next_row(), true);
    ASSERT_EQ(reader->cell_count(), row.size());
    for (std::size_t i = 0; i < 3; ++i) ASSERT_EQ(reader->cell(i), i < row.size() ? row[i] : "");
  }
  EXPECT_EQ(reader->next_row(), false);
}

TEST_F(Reading, TimestampsKeepAllNineteenDigits) {
  for (int trial = 0; trial < 1000; ++trial) {
    const auto time = static_cast<Nanoseconds>(random_() >> (1 + below(63)));
    ASSERT_EQ(parse_scaled(as_microseconds(time), 3), time);
  }
}

TEST_F(Reading, PlainNumbersReadAsAnyOthers) {
  constexpr std::string_view kStrays = "..,/:e \xB5\xFF";
  int taken = 0;
  for (int trial = 0; trial < 20'000; ++trial) {
    std::string text(1 + below(23), '0');
    for (char& digit : text) digit = static_cast<char>('0' + below(10));
    for (std::size_t strays = below(3); strays > 0; --strays) {
      text[below(text.size())] = kStrays[below(kStrays.size())];
    }
    const int shift = static_cast<int>(3 * below(4));
    const char mark = below(2) == 0 ? '.' : ',';
    const std::int64_t plain = parse_plain(text, shift, mark);
    if (plain == kNoNumber) continue;
    ASSERT_EQ(plain, parse_scaled(text, shift, mark)) << text;
    ++taken;
  }
  EXPECT_GT(taken, 4000);
  EXPECT_EQ(parse_plain("1764246877073569.640", 3, '.'), 1'764'246'877'073'569'640);
}

TEST_F(Reading, GroupsMatchAMap) {
  Grouper grouper;
  std::map<std::array<std::string, 4>, std::uint32_t> expected;
  std::map<std::uint32_t, std::uint64_t> counts;
  for (int row = 0; row < 20'000; ++row) {
    // Many differ only in where one text ends and the next begins.
    std::array<std::string, 4> texts;
    for (std::string& text : texts) text.assign(below(8), 'x');
    const std::uint32_t group = expected.try_emplace(texts, expected.size()).first->second;
    const auto& [name, op_type, core, shapes] = texts;
    ASSERT_EQ(grouper.add({.name = name, .op_type = op_type, .core = core, .shapes = shapes}),
              group);
    ASSERT_EQ(grouper.groups[group].totals.count, ++counts[group]);
  }
}

TEST_F(Reading, IdsMatchAMap) {
  for (int trial = 0; trial < 200; ++trial) {
    IdMap<std::int64_t> ids;
    std::set<std::int64_t> added;
    const auto any_id = [&] { return static_cast<std::int64_t>(below(40)) - 5; };
    for (std::size_t count = below(60); count > 0; --count) {
      const std::int64_t id = any_id();
      if (added.insert(id).second) ids.add(id, 3 * id);
    }
    ids.sort();
    for (std::int64_t turn = -6; turn < 80; ++turn) {
      const std::int64_t id = turn < 40 ? turn : any_id();
      const std::int64_t* const found = ids.find(id);
      ASSERT_EQ(found != nullptr, added.contains(id));
      ASSERT_TRUE(found == nullptr || *found == 3 * id);
    }
  }
}

TEST_F(Reading, NumbersInEverySpelling) {
  for (const char* text :
       {"1892.92", "1,892.920", "1 892.92", "1'892.92", "1.89292E+03", "+1892.92", "=\"1892.92\"",
        "1892.9199999999999999999999", "189292e-2"}) {
    EXPECT_EQ(parse_scaled(text, 3), 1'892'920) << text;
  }
  EXPECT_EQ(parse_scaled("1.892,92", 3, ','), 1'892'920);
  for (const char* text : {"", ".", "-", "1,5", "0,125", "1.2.3", "1e", "1e99", "12x", "0x10"}) {
    EXPECT_EQ(parse_scaled(text, 3), std::nullopt) << text;
  }
  EXPECT_EQ(proven_decimal_mark("1,234"), 0);
  EXPECT_EQ(proven_decimal_mark("1234,567"), ',');
  EXPECT_EQ(proven_decimal_mark("0,125"), ',');
  EXPECT_EQ(proven_decimal_mark("1,234,567"), '.');
}

TEST_F(Reading, ActivityMatchesCountingEachNanosecond) {
  for (int trial = 0; trial < 200; ++trial) {
    Intervals intervals;
    std::array<int, 300> busy{};  // 1 for compute, 2 for communication.
    for (std::size_t count = 1 + below(20); count > 0; --count) {
      const auto start = static_cast<Nanoseconds>(below(260));
      const auto end = start + 1 + static_cast<Nanoseconds>(below(30));
      const bool communicates = below(3) == 0;
      intervals.push_back({start, end, 0, communicates});
      for (Nanoseconds at = start; at < end; ++at) busy.at(at) |= communicates ? 2 : 1;
    }
    sort_by_start(intervals);
    const auto is_busy = [](int state) { return state != 0; };
    const TimeRange extent = extent_of(intervals);
    ASSERT_EQ(extent.begin, std::ranges::find_if(busy, is_busy) - busy.begin());
    ASSERT_EQ(extent.end, std::find_if(busy.rbegin(), busy.rend(), is_busy).base() - busy.begin());

    // The ranges cut through tasks, and some leave time out between them.
    std::vector<TimeRange> ranges;
    for (Nanoseconds at = 0; at < 200; at = ranges.back().end) {
      at += static_cast<Nanoseconds>(below(2) * below(30));
      ranges.push_back({at, at + static_cast<Nanoseconds>(below(60))});
    }
    const std::vector<Activity> measured = measure_activity(intervals, ranges);
    for (std::size_t i = 0; i < ranges.size(); ++i) {
      const auto ticks = [&](int state) {
        return std::count(busy.begin() + ranges[i].begin, busy.begin() + ranges[i].end, state);
      };
      ASSERT_EQ(measured[i].idle, ticks(0));
      ASSERT_EQ(measured[i].compute, ticks(1) + ticks(3));
      ASSERT_EQ(measured[i].communication, ticks(2) + ticks(3));
      ASSERT_EQ(measured[i].exposed_communication, ticks(2));
    }
  }
}

}  // namespace
}  // namespace npukit::profile
