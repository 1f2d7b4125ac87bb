#include "profile/read/header.h"

#include <algorithm>
#include <map>

#include "base/errors.h"
#include "base/text.h"

namespace npukit::profile {
namespace {

constexpr int kMaxLinesAboveHeader = 100;

// Titles in lower case, with only their letters and digits, and without their unit.
using Titles = std::map<std::string, Column>;

std::optional<int> unit_digits(std::string_view unit) {
  if (unit == "ns") return 0;
  if (unit == "us" || unit == "µs" || unit == "μs") return 3;
  if (unit == "ms") return 6;
  if (unit == "s") return 9;
  return std::nullopt;
}

void add_title(Titles& titles, std::string_view cell, std::size_t index) {
  Column column{index, clean_text(cell)};
  std::erase(column.title, '"');
  std::string key = lower_case(column.title);
  if (key == "ratio(%)") key = "ratio";
  if (const auto open = key.rfind('('); open != std::string::npos) {
    column.unit_digits = unit_digits(trim(key.substr(open + 1, key.rfind(')') - open - 1)));
    if (!column.unit_digits) return;
    key.resize(open);
  }
  std::erase_if(key, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  if (!column.unit_digits && key.ends_with("us")) {  // As "duration_us".
    key.resize(key.size() - 2);
    column.unit_digits = kMicrosecondDigits;
  }
  titles.emplace(key, column);
}

std::optional<Header> recognise(std::string_view line, char separator) {
  Header header{.separator = separator};
  Titles titles;
  bool quoted = false;
  for (std::size_t start = 0, at = 0; at <= line.size(); ++at) {
    if (at < line.size() && line[at] == '"') quoted = !quoted;
    if (at < line.size() && (line[at] != separator || quoted)) continue;
    add_title(titles, line.substr(start, at - start), header.width++);
    start = at + 1;
  }
  const auto take = [&](Field field, std::initializer_list<const char*> names) {
    const auto* name = std::ranges::find_if(names, [&](auto key) { return titles.contains(key); });
    if (name != names.end()) header[field] = titles[*name];
    return name != names.end();
  };
  const bool named = take(Field::Name, {"opname", "kernelname", "apiname", "name"});
  take(Field::Device, {"deviceid"});
  take(Field::Core, {"acceleratorcore", "tasktype", "kerneltype", "coretype"});

  if (take(Field::Time, {"taskduration", "duration", "tasktime"})) {
    if (!take(Field::OpType, {"optype", "type"}) && !named) return std::nullopt;
    take(Field::Start, {"taskstarttime", "starttime", "taskstart"});
    take(Field::Stream, {"streamid"});
    take(Field::Step, {"stepid", "inferid"});
    take(Field::Shapes, {"inputshapes"});
    header.lists_every_task = titles.contains("kerneltype");
    for (const auto& [key, column] : titles) {
      if (const auto counter = counter_named(key)) header.counters.emplace_back(*counter, column);
    }
    return header;
  }
  if (!take(Field::Time, {"totaltime", "time"}) || !take(Field::Count, {"count", "calls"})) {
    return std::nullopt;
  }
  take(Field::Longest, {"maxtime", "max"});
  if (take(Field::OpType, {"optype"})) {
    header.content = Content::OpTotals;
    take(Field::Share, {"ratio"});
    return header;
  }
  header.content = Content::HostCalls;
  take(Field::Core, {"level", "type"});
  return named ? std::optional(header) : std::nullopt;
}

}  // namespace

Result<Header> read_header(CsvReader& reader, const std::string& path) {
  if (trim(reader.ahead()).empty()) return fail(ErrorCode::NotFound, "{} is empty", path);
  const bool has_a_whole_line = reader.ahead().find_first_of("\r\n") != std::string_view::npos;
  for (int lines = 0; lines < kMaxLinesAboveHeader && !reader.ahead().empty(); ++lines) {
    reader.skip_line();
    for (const char separator : {',', ';', '\t', '|'}) {
      if (auto header = recognise(reader.row(), separator)) return std::move(*header);
    }
  }
  if (!has_a_whole_line) {
    return fail(ErrorCode::NotFound, "{} is cut off in its header, or is not a profile", path);
  }
  return fail(
      ErrorCode::InvalidArgument,
      "{} has no header row of a profile: it needs 'Name' and 'Duration(us)', 'Op Name' and "
      "'Task Duration(us)', or 'OP Type', 'Count' and 'Total Time(us)'",
      path);
}

}  // namespace npukit::profile
