// Telling the profiler's tables apart by their columns, which releases name in different ways.
#pragma once

#include <array>
#include <string>

#include "profile/read/counters.h"
#include "profile/read/csv.h"
#include "profile/read/entry.h"

namespace npukit::profile {

enum class Field {
  Name,
  OpType,
  Core,
  Start,
  Time,
  Longest,
  Count,
  Share,
  Device,
  Stream,
  Step,
  Shapes
};

struct Column {
  static constexpr std::size_t kAbsent = SIZE_MAX;

  std::size_t index = kAbsent;
  std::string title;
  std::optional<int> unit_digits;  // Of the unit in the title, in nanoseconds: 3 for "(us)".
  char decimal_mark = '.';

  explicit operator bool() const { return index != kAbsent; }
};

struct Header {
  Content content = Content::Tasks;
  bool lists_every_task = false;  // As task_time does: not only operators.
  char separator = ',';
  std::size_t width = 0;
  std::array<Column, static_cast<std::size_t>(Field::Shapes) + 1> columns;
  std::vector<std::pair<Counter, Column>> counters;

  Column& operator[](Field field) { return columns[static_cast<std::size_t>(field)]; }
};

// Reads up to and including the header row, which titles and blank rows may precede. NotFound if
// the file is empty or ends within its first line.
Result<Header> read_header(CsvReader& reader, const std::string& path);

}  // namespace npukit::profile
