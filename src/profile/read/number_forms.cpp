#include "profile/read/number_forms.h"

#include "base/errors.h"

namespace npukit::profile {
namespace {

// What a column's first cells show of the way that it is written.
struct Sample {
  char proven_mark = 0;
  std::string doubtful;  // A cell such as "1,234".
  std::size_t doubtful_line = 0;
  std::size_t numbers = 0;
  bool has_exponent = false;
  bool has_fine_digits = false;  // Finer than the 15 that a spreadsheet keeps of a timestamp.
  bool has_15_digits = false;

  [[nodiscard]] char mark() const {
    if (proven_mark != 0) return proven_mark;
    return doubtful.find(',') != std::string::npos ? ',' : '.';
  }
};

Sample sample_column(CsvReader& csv, const Column& column, char separator) {
  Sample found;
  if (!column) return found;
  csv.preview([&] {
    const std::string_view text = csv.cell(column.index);
    const char mark = proven_decimal_mark(text);
    const auto value = parse_scaled(text, kMicrosecondDigits, mark != 0 ? mark : '.');
    if (found.proven_mark == 0) found.proven_mark = mark;
    if (!value) return;
    if (found.doubtful.empty() && text.find_first_of(".,") != std::string_view::npos) {
      found.doubtful = text;
      found.doubtful_line = csv.line();
    }
    ++found.numbers;
    constexpr Nanoseconds kSixteenDigits = 1'000'000'000'000'000'000;
    const bool stayed_text = separator != '\t' && csv.row().find('\t') != std::string_view::npos;
    found.has_fine_digits |=
        stayed_text || *value < kSixteenDigits || *value % kRoundedStartStep != 0;
    found.has_15_digits |= *value % (10 * kRoundedStartStep) != 0;
    found.has_exponent |= text.find_first_of("eE") != std::string_view::npos;
  });
  return found;
}

}  // namespace

// Columns can differ: a spreadsheet takes a timestamp for text, because of its final tab.
Result<StartTimes> learn_number_forms(CsvReader& csv, Header& header, const std::string& path) {
  const Sample start = sample_column(csv, header[Field::Start], header.separator);
  const Sample time = sample_column(csv, header[Field::Time], header.separator);
  const Sample longest = sample_column(csv, header[Field::Longest], header.separator);
  if (time.proven_mark == 0 && time.mark() == ',' && header.separator == ',' &&
      start.proven_mark != ',' && longest.proven_mark != ',') {
    return fail(ErrorCode::InvalidArgument,
                "{}, line {}: the comma in '{}' may be a decimal mark or a thousands separator; "
                "save the file with decimal points and no digit grouping",
                path, time.doubtful_line, time.doubtful);
  }
  for (Column& column : header.columns) column.decimal_mark = time.mark();
  if (longest.proven_mark != 0) header[Field::Longest].decimal_mark = longest.proven_mark;

  Column& starts = header[Field::Start];
  starts.decimal_mark = start.mark();
  // Old releases name no unit, and went from whole nanoseconds to microseconds.
  if (!starts.unit_digits && start.doubtful.empty() && start.proven_mark == 0) {
    starts.unit_digits = 0;
  }
  constexpr std::size_t kMaxRoundByChance = 20;
  const bool rounded =
      !start.has_fine_digits && (start.has_exponent || start.numbers > kMaxRoundByChance);
  if (!rounded) return StartTimes::Exact;
  return start.has_15_digits ? StartTimes::Rounded : StartTimes::Lost;
}

}  // namespace npukit::profile
