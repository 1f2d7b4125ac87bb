// The edges of the short way through a table's rows, and of an export's timeout.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <random>
#include <utility>

#include "npukit/profile.h"
#include "profile/read/table.h"
#include "simulator/client.h"
#include "support/results.h"

namespace npukit::profile {
namespace {

class Limits : public testing::Test {
 protected:
  void SetUp() override { std::filesystem::create_directories(folder_); }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  // A line for each entry.
  std::string entries_of(const std::string& table) {
    const std::string path = folder_ / "table.csv";
    std::ofstream(path) << table;
    Notes notes;
    std::string lines;
    test::must(read_table({path}, Detail::Shapes, notes, [&](const Entry& entry) {
      lines += fmt::format("{}|{}|{}|{}|{}|{}|{}\n", entry.name, entry.core, entry.step,
                           entry.device.value_or(-1), entry.start.value_or(-1), entry.time,
                           entry.longest);
    }));
    return lines;
  }

  const std::filesystem::path folder_ =
      testing::TempDir() + "npukit-limits-" + std::to_string(getpid());
};

TEST_F(Limits, PlainNumbersOfEveryLengthAreTakenAndExact) {
  const std::string_view digits = "1234567890987654321";
  for (std::size_t size = 1; size <= digits.size(); ++size) {
    const std::int64_t value = std::stoll(std::string(digits.substr(0, size)));
    EXPECT_EQ(parse_plain(digits.substr(0, size), 0, '.'), value);
    for (int fraction = 0; fraction <= 7 && std::cmp_less(fraction, size); ++fraction) {
      std::string text(digits.substr(0, size));
      text.insert(size - fraction, ",");
      EXPECT_EQ(parse_plain(text, fraction, ','), value) << text;
      EXPECT_EQ(parse_plain(text, fraction, '.'), kNoNumber) << text;
    }
  }
}

// An empty cell at its end sends a row the long way.
TEST_F(Limits, BothWaysThroughARowGiveTheSameEntries) {
  std::mt19937_64 random(7);
  const auto any = [&](std::initializer_list<const char*> texts) {
    return std::data(texts)[random() % texts.size()];
  };
  std::string usual = "Step Id,Device_id,Name,kernel_type,Start Time(us),Duration(us)\n";
  std::string padded = usual;
  for (int row = 0; row < 2000; ++row) {
    const std::string line = fmt::format(
        "{},{},{},{},{},{}", any({"1", "10", ""}), any({"0", "1", "N/A"}),
        any({"Add", " Add ", "\"a,\"\"b\""}), any({"AI_CORE", "HCCL", "MEMCPY_ASYNC", ""}),
        any({"1764000000000189.301\t", "17.5", "N/A", ""}),
        any({"185.086", "2", "0.30000000000000004", "1.5e2", "N/A", ""}));
    usual += line + "\n";
    padded += line + ",\n";
  }
  const std::string entries = entries_of(usual);
  EXPECT_GT(std::ranges::count(entries, '\n'), 900);
  EXPECT_EQ(entries, entries_of(padded));
}

TEST_F(Limits, TheLongestExportTimeoutDoesNotOverflow) {
  const sim::Client runtime("ascend");
  Session session = test::must(
      Session::open({.path = folder_ / "out", .export_timeout = std::chrono::milliseconds::max()}));
  ASSERT_TRUE(session.step());
  EXPECT_TRUE(session.report({"kernel"}));
  EXPECT_TRUE(test::succeeded(session.finish()));
}

}  // namespace
}  // namespace npukit::profile
