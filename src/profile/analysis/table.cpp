#include "profile/analysis/table.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "profile/analysis/header.h"

namespace npukit::profile {
namespace {

// Leaves room to add a duration to a start.
constexpr Nanoseconds kMostTime = INT64_MAX / 2;

std::int64_t or_zero(std::int64_t number) { return number == kNoNumber ? 0 : number; }

// What a column's first cells show of the way that it is written.
struct Sample {
  char proven_mark = 0;
  std::string doubtful;  // A cell such as "1,234".
  std::size_t doubtful_line = 0;
  std::size_t numbers = 0;
  bool has_exponent = false;
  bool has_fine_digits = false;  // Finer than the 15 that a spreadsheet keeps of a timestamp.
};

class TableReader {
 public:
  TableReader(std::string path, CsvReader reader, Header header, Notes& notes)
      : path_(std::move(path)), csv_(std::move(reader)), header_(std::move(header)), notes_(notes) {
    std::size_t cells = 0;
    for (const Column& column : header_.columns) {
      if (column) cells = std::max(cells, column.index + 1);
    }
    csv_.configure(header_.separator, cells);
  }

  Status read(const Visit& visit) {
    NPUKIT_TRY(learn_number_forms());
    if (header_.content == Content::Tasks && !header_[Field::Core]) {
      notes_.warn(path_ + " has no column of core types, so communication counts as compute");
    }
    for (;;) {
      NPUKIT_ASSIGN(const bool more, csv_.next_row());
      if (!more) break;
      NPUKIT_TRY(read_row(visit));
    }
    if (rows_ == 0) notes_.warn(path_ + " has no rows");
    check_shares();
    if (untimed_ != 0) {
      notes_.warn(fmt::format("{}: {} rows have no time, and count as 0 us", path_, untimed_));
    }
    if (skipped_ != 0) {
      notes_.warn(fmt::format("{}: left out {} rows of notes or totals, the first on line {}",
                              path_, skipped_, first_skipped_));
    }
    return {};
  }

 private:
  std::string_view cell(Field field) { return csv_.cell(header_[field].index); }

  // Only this shows that op_statistic was cut off between two rows. Rounding can cost each row half
  // of its last digit, so whole numbers prove nothing.
  void check_shares() {
    if (!shares_ || !shares_have_fractions_ || *shares_ + 0.05 * static_cast<double>(rows_) >= 99) {
      return;
    }
    notes_.warn(fmt::format("{} seems cut off or filtered: its '{}' adds up to only {:.1f}", path_,
                            header_[Field::Share].title, *shares_));
  }

  void add_share() {
    const auto thousandths = parse_scaled(cell(Field::Share), 3, header_[Field::Time].decimal_mark);
    if (!thousandths) shares_.reset();
    if (!shares_) return;
    *shares_ += static_cast<double>(*thousandths) / 1000;
    shares_have_fractions_ |= *thousandths % 1000 != 0;
  }

  Sample sample(Field field) {
    Sample found;
    csv_.preview([&] {
      const std::string_view text = cell(field);
      const char mark = proven_decimal_mark(text);
      const auto value = parse_scaled(text, kMicrosecondDigits, mark != 0 ? mark : '.');
      if (found.proven_mark == 0) found.proven_mark = mark;
      if (!value) return;
      if (found.doubtful.empty() && text.find_first_of(".,") != std::string_view::npos) {
        found.doubtful = text;
        found.doubtful_line = csv_.line();
      }
      ++found.numbers;
      constexpr Nanoseconds kSixteenDigits = 1'000'000'000'000'000'000;
      const bool stayed_text =
          header_.separator != '\t' && csv_.row().find('\t') != csv_.row().npos;
      found.has_fine_digits |= stayed_text || *value < kSixteenDigits || *value % 10'000 != 0;
      found.has_exponent |= text.find_first_of("eE") != std::string_view::npos;
    });
    return found;
  }

  // Columns can differ: a spreadsheet takes a timestamp for text, because of its final tab.
  Status learn_number_forms() {
    const Sample start = sample(Field::Start);
    const Sample time = sample(Field::Time);
    const Sample longest = sample(Field::Longest);
    const auto mark_of = [](const Sample& column) {
      if (column.proven_mark != 0) return column.proven_mark;
      return column.doubtful.find(',') != std::string::npos ? ',' : '.';
    };
    if (time.proven_mark == 0 && mark_of(time) == ',' && header_.separator == ',' &&
        start.proven_mark != ',' && longest.proven_mark != ',') {
      return fail(ErrorCode::InvalidArgument,
                  "{}, line {}: the comma in '{}' may be a decimal mark or a thousands separator; "
                  "save the file with decimal points and no digit grouping",
                  path_, time.doubtful_line, time.doubtful);
    }
    for (Column& column : header_.columns) column.decimal_mark = mark_of(time);
    if (longest.proven_mark != 0) header_[Field::Longest].decimal_mark = longest.proven_mark;

    Column& starts = header_[Field::Start];
    starts.decimal_mark = mark_of(start);
    // Old releases name no unit, and went from whole nanoseconds to microseconds.
    if (!starts.unit_digits && start.doubtful.empty() && start.proven_mark == 0) {
      starts.unit_digits = 0;
    }
    constexpr std::size_t kMostRoundByChance = 20;
    starts_are_rounded_ =
        !start.has_fine_digits && (start.has_exponent || start.numbers > kMostRoundByChance);
    if (starts_are_rounded_) {
      notes_.warn(path_ +
                  ": a spreadsheet has rounded the start times to 15 digits or fewer, so overlap "
                  "and idle time are unknown; use the profiler's own file for those");
    }
    return {};
  }

  // kNoNumber for an empty cell, or "N/A".
  Result<std::int64_t> number(Field field, int default_digits) {
    const std::string_view text = cell(field);
    if (text.empty()) return kNoNumber;
    const Column& column = header_[field];
    const int digits = column.unit_digits.value_or(default_digits);
    const std::int64_t plain = parse_plain(text, digits, column.decimal_mark);
    if (plain != kNoNumber && plain <= kMostTime) return plain;
    return unusual_number(text, column, digits);
  }

  Result<std::int64_t> unusual_number(std::string_view text, const Column& column, int digits) {
    auto value = parse_scaled(text, digits, column.decimal_mark);
    if (!value) {
      const std::string clean = clean_text(text);
      if (clean == kUnknown) return kNoNumber;
      value = parse_scaled(clean, digits, column.decimal_mark);
    }
    if (value && *value >= 0 && *value <= kMostTime) return *value;

    return fail(ErrorCode::Corrupt, "{}, line {}: '{}' under '{}' is {}", path_, csv_.line(),
                excerpt(text), column.title,
                value ? std::string("out of range")
                      : fmt::format("not a number such as 12{}5", column.decimal_mark));
  }

  [[nodiscard]] bool has_only_empty_cells(std::string_view text) const {
    return std::ranges::all_of(text, [&](char c) {
      return c == header_.separator || c == ' ' || c == '\t' || c == '"' || c == '\x1A';
    });
  }

  [[nodiscard]] bool has_surplus_cells() const {
    std::string_view rest = csv_.row();
    for (std::size_t cells = csv_.cell_count(); cells > header_.width; --cells) {
      const std::size_t last = rest.rfind(header_.separator);
      if (!has_only_empty_cells(rest.substr(last))) return true;
      rest = rest.substr(0, last);
    }
    return false;
  }

  // A row that someone added: it has nothing of what every real row has.
  bool is_remark() {
    if (!cell(Field::Core).empty() || !cell(Field::Start).empty()) return false;
    if (header_[Field::Start] || cell(Field::Time).empty()) return true;
    const Field label = header_[Field::Name] ? Field::Name : Field::OpType;
    const std::string word = lower_case(to_utf8(cell(label)));
    return word.empty() || word == "total" || word == "sum" || word == "合计" || word == "总计";
  }

  // Whether the row is a whole one of the table.
  Result<bool> check_row() {
    if (has_only_empty_cells(csv_.row())) return false;
    if (csv_.ends_in_quotes() && csv_.row().find_first_of("\r\n") != std::string_view::npos) {
      return fail(ErrorCode::Corrupt, "{}, line {}: a quote is never closed", path_, csv_.line());
    }
    if (!csv_.row_is_ended() && (csv_.cell_count() < header_.width || csv_.ends_in_quotes())) {
      notes_.missing(fmt::format("{} is cut off in line {}: that row and all after it are missing",
                                 path_, csv_.line()));
      return false;
    }
    if (is_remark()) {
      if (skipped_++ == 0) first_skipped_ = csv_.line();
      return false;
    }
    if (csv_.cell_count() <= header_[Field::Time].index || has_surplus_cells()) {
      return fail(
          ErrorCode::Corrupt,
          "{}, line {}: the row has {} cells and the header {}; check its quotes, and for a "
          "separator within a cell",
          path_, csv_.line(), csv_.cell_count(), header_.width);
    }
    return cell(Field::Time) != header_[Field::Time].title;  // Joined files repeat the header.
  }

  void read_device() {
    const std::string_view text = cell(Field::Device);
    if (text == device_text_) return;
    device_text_ = text;
    entry_.device = parse_scaled(text, 0, header_[Field::Time].decimal_mark);
  }

  Status read_row(const Visit& visit) {
    NPUKIT_ASSIGN(const bool is_entry, check_row());
    if (!is_entry) return {};
    ++rows_;
    Entry& entry = entry_;
    entry.core = cell(Field::Core);
    if (header_.lists_every_task && !is_kernel(entry.core) && !is_communication(entry.core)) {
      return {};
    }
    entry.name = cell(Field::Name);
    entry.op_type = cell(Field::OpType);
    entry.shapes = cell(Field::Shapes);
    entry.stream = cell(Field::Stream);
    entry.step = cell(Field::Step);
    read_device();
    NPUKIT_ASSIGN(const std::int64_t time, number(Field::Time, kMicrosecondDigits));
    untimed_ += time == kNoNumber ? 1 : 0;
    entry.time = entry.longest = or_zero(time);
    if (header_.content != Content::Tasks) {
      NPUKIT_ASSIGN(const std::int64_t count, number(Field::Count, 0));
      NPUKIT_ASSIGN(const std::int64_t longest, number(Field::Longest, kMicrosecondDigits));
      entry.count = or_zero(count);
      entry.longest = or_zero(longest);
      add_share();
    } else if (!starts_are_rounded_) {
      NPUKIT_ASSIGN(const std::int64_t start, number(Field::Start, kMicrosecondDigits));
      entry.start.reset();
      if (start != kNoNumber) entry.start = start;
    }
    visit(entry);
    return {};
  }

  std::string path_;
  CsvReader csv_;
  Header header_;
  Notes& notes_;
  Entry entry_{.content = header_.content};  // Kept from row to row: clearing one is slow.
  std::string device_text_;                  // What its device was read from.
  bool starts_are_rounded_ = false;
  std::optional<double> shares_ = 0;  // In percent. Nothing once a row has none.
  bool shares_have_fractions_ = false;
  std::size_t rows_ = 0;
  std::size_t untimed_ = 0;
  std::size_t skipped_ = 0;
  std::size_t first_skipped_ = 0;
};

}  // namespace

Status read_table(const std::string& path, Shapes shapes, Notes& notes, const Visit& visit) {
  NPUKIT_ASSIGN(CsvReader reader, CsvReader::open(path));
  NPUKIT_ASSIGN(Header header, read_header(reader, path));
  if (shapes == Shapes::Skip) header[Field::Shapes] = {};
  return TableReader(path, std::move(reader), std::move(header), notes).read(visit);
}

}  // namespace npukit::profile
