#include "profile/read/table.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "profile/read/number_forms.h"
#include "profile/read/step_marks.h"
#include "profile/read/task_kinds.h"

namespace npukit::profile {
namespace {

std::int64_t or_zero(std::int64_t number) { return number == kNoNumber ? 0 : number; }

class TableReader {
 public:
  TableReader(std::string path, CsvReader reader, Header header, Notes& notes)
      : path_(std::move(path)), csv_(std::move(reader)), header_(std::move(header)), notes_(notes) {
    std::size_t cells = 0;
    for (const Column& column : header_.columns) {
      if (column) cells = std::max(cells, column.index + 1);
    }
    for (const auto& [counter, column] : header_.counters)
      cells = std::max(cells, column.index + 1);
    if (!header_.counters.empty()) entry_.counters = &counters_;
    csv_.configure(header_.separator, cells);
  }

  Status read(Detail detail, const Visit& visit) {
    NPUKIT_ASSIGN(const StartTimes starts, learn_number_forms(csv_, header_, path_));
    notes_.has_rounded_starts |= starts != StartTimes::Exact;
    if (starts == StartTimes::Rounded && detail == Detail::Comparison) {
      notes_.warn(path_ +
                  ": a spreadsheet has rounded the start times to 10 us, so the parts of a step "
                  "are approximate");
    } else if (starts != StartTimes::Exact) {
      takes_starts_ = false;
      notes_.warn(path_ +
                  ": a spreadsheet has rounded the start times to 15 digits or fewer, so overlap "
                  "and idle time are unknown; use the profiler's own file for those");
    }
    if (header_.content == Content::Tasks && !header_[Field::Core]) {
      notes_.warn(path_ +
                  " has no column of core types, so communication is told only by its names");
    }
    for (;;) {
      NPUKIT_ASSIGN(const bool more, csv_.next_row());
      if (!more) break;
      NPUKIT_TRY(read_rows_in_memory(visit));
    }
    steps_.visit_all(visit);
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

  // kNoNumber for an empty cell, or "N/A".
  Result<std::int64_t> number(Field field, int default_digits) {
    const std::string_view text = cell(field);
    if (text.empty()) return kNoNumber;
    const Column& column = header_[field];
    const int digits = column.unit_digits.value_or(default_digits);
    const std::int64_t plain = parse_plain(text, digits, column.decimal_mark);
    if (plain != kNoNumber && plain <= kMaxTime) return plain;

    auto value = parse_scaled(text, digits, column.decimal_mark);
    if (!value) {
      const std::string clean = clean_text(text);
      if (clean == kUnknown) return kNoNumber;
      value = parse_scaled(clean, digits, column.decimal_mark);
    }
    if (value && *value >= 0 && *value <= kMaxTime) return *value;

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

  // Whether someone added the row, as a note or as totals. Its numbers prove nothing, since a
  // spreadsheet sums the start times as readily as the durations.
  bool is_remark() {
    return (cell(Field::Core).empty() || cell(Field::Name).empty()) && lacks_labels_of_a_task();
  }

  [[gnu::noinline]] bool lacks_labels_of_a_task() {
    const bool has_core = !cell(Field::Core).empty();
    const bool has_start = !cell(Field::Start).empty();
    if (!has_core && !has_start && (header_[Field::Start] || cell(Field::Time).empty()))
      return true;
    int labels = 0;
    bool says_sum = false;
    for (const Field field : {Field::Name, Field::OpType, Field::Core}) {
      const std::string word = lower_case(cell(field));
      if (word == "total" || word == "grand total" || word == "合计" || word == "总计") return true;
      says_sum |= word == "sum";
      labels += word.empty() ? 0 : 1;
    }
    if (labels != 1) return labels == 0;
    if (header_[Field::Core] && !has_core) return true;
    // "Sum" is also an operator, and may be all that a task's row has.
    return says_sum && (has_core || !has_start || (header_[Field::Name] && header_[Field::OpType]));
  }

  // Whether the row is a whole one of the table.
  Result<bool> check_row() {
    if (has_only_empty_cells(csv_.row())) return false;
    if (csv_.ends_in_quotes() && csv_.row().find_first_of("\r\n") != std::string_view::npos) {
      return fail(ErrorCode::Corrupt, "{}, line {}: a quote is never closed", path_, csv_.line());
    }
    if (!csv_.row_is_ended() && (csv_.cell_count() < header_.width || csv_.ends_in_quotes())) {
      notes_.missing(fmt::format(
          "{} is cut off in line {}: that row and all after it are missing{}", path_, csv_.line(),
          csv_.check_last_character() ? "" : ". If it is whole, it needs --encoding"));
      return false;
    }
    if (!csv_.row_is_ended()) NPUKIT_TRY(csv_.check_last_character());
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

  // Tables of operators also list the tasks whose type the profiler could not tell.
  bool is_operator(std::string_view core) {
    if (!header_.lists_every_task && core != "Other") return true;
    return is_communication(core) || is_operator_task(core, cell(Field::Name));
  }

  void read_labels() {
    entry_.name = cell(Field::Name);
    entry_.op_type = cell(Field::OpType);
    entry_.shapes = cell(Field::Shapes);
    entry_.stream = cell(Field::Stream);
    const std::string_view device = cell(Field::Device);
    const std::string_view step = cell(Field::Step);
    const bool new_device = device_text_.changes_to(device);
    if (step_text_.changes_to(step) || new_device) [[unlikely]] {
      const char mark = header_[Field::Time].decimal_mark;
      entry_.device = parse_scaled(device, 0, mark);
      steps_.turn_to(entry_.device, parse_scaled(step, 0, mark));
    }
  }

  [[gnu::noinline]] Status read_counters() {
    constexpr int kRatioDigits = 6;
    constexpr std::int64_t kWholeRatio = 1'000'000;
    const char mark = header_[Field::Time].decimal_mark;
    counters_ = {};
    for (const auto& [counter, column] : header_.counters) {
      std::string_view text = csv_.cell(column.index);
      int digits =
          counter.is_time() ? column.unit_digits.value_or(kMicrosecondDigits) : kRatioDigits;
      if (text.ends_with('%')) {
        text = trim(text.substr(0, text.size() - 1));
        digits -= 2;
      }
      // A spreadsheet may have left this column as text, with another mark than the durations'. A
      // mark that it takes for grouping gives a value 1000 times too large, which cannot be.
      auto value = parse_scaled(text, digits, mark);
      if (!value || *value / 2 > (counter.is_time() ? entry_.time : kWholeRatio)) {
        const auto other = parse_scaled(text, digits, mark == '.' ? ',' : '.');
        if (other && (!value || *other < *value)) value = other;
      }
      if (!value && clean_text(text) != kUnknown) {
        return fail(ErrorCode::Corrupt, "{}, line {}: '{}' under '{}' is not a number such as 0{}5",
                    path_, csv_.line(), excerpt(text), column.title, mark);
      }
      if (value)
        counters_[counter] =
            static_cast<float>(*value) / (counter.is_time() ? 1.0F : float{kWholeRatio});
    }
    return {};
  }

  // kNoNumber unless the cell is as the profiler writes it.
  std::int64_t plain_time(Field field) {
    const Column& column = header_[field];
    const std::int64_t time = parse_plain(
        cell(field), column.unit_digits.value_or(kMicrosecondDigits), column.decimal_mark);
    return time <= kMaxTime ? time : kNoNumber;
  }

  // The short way for nearly every row: a task with all its cells and two plain times passes each
  // check of read_row(). False leaves the row to that.
  bool read_usual_task(const Visit& visit) {
    if (header_.content != Content::Tasks || !takes_starts_ || csv_.cell_count() != header_.width ||
        !csv_.row_is_ended() || entry_.counters != nullptr) {
      return false;
    }
    const std::int64_t time = plain_time(Field::Time);
    const std::int64_t start = plain_time(Field::Start);
    if (time == kNoNumber || start == kNoNumber || is_remark()) return false;
    entry_.core = cell(Field::Core);
    if (!is_operator(entry_.core)) return false;
    ++rows_;
    read_labels();
    entry_.time = entry_.longest = time;
    entry_.start = start;
    steps_.add(start);
    visit(entry_);
    return true;
  }

  // From the current row on.
  [[gnu::flatten]] Status read_rows_in_memory(const Visit& visit) {
    do {
      if (!read_usual_task(visit)) NPUKIT_TRY(read_row(visit));
    } while (csv_.next_row_in_memory());
    return {};
  }

  [[gnu::noinline]] Status read_row(const Visit& visit) {
    NPUKIT_ASSIGN(const bool is_entry, check_row());
    if (!is_entry) return {};
    ++rows_;
    Entry& entry = entry_;
    entry.core = cell(Field::Core);
    if (!is_operator(entry.core)) return {};
    read_labels();
    NPUKIT_ASSIGN(const std::int64_t time, number(Field::Time, kMicrosecondDigits));
    untimed_ += time == kNoNumber ? 1 : 0;
    entry.time = entry.longest = or_zero(time);
    if (header_.content != Content::Tasks) {
      NPUKIT_ASSIGN(const std::int64_t count, number(Field::Count, 0));
      NPUKIT_ASSIGN(const std::int64_t longest, number(Field::Longest, kMicrosecondDigits));
      entry.count = or_zero(count);
      entry.longest = or_zero(longest);
      add_share();
    } else if (takes_starts_) {
      NPUKIT_ASSIGN(const std::int64_t start, number(Field::Start, kMicrosecondDigits));
      entry.start.reset();
      if (start != kNoNumber) {
        entry.start = start;
        steps_.add(start);
      }
    }
    if (entry.counters != nullptr) NPUKIT_TRY(read_counters());
    visit(entry);
    return {};
  }

  std::string path_;
  CsvReader csv_;
  Header header_;
  Notes& notes_;
  Entry entry_{.content = header_.content};  // Kept from row to row: clearing one is slow.
  LastText device_text_;                     // What its device was read from.
  LastText step_text_;
  ListedSteps steps_;
  Counters counters_;
  bool takes_starts_ = true;
  std::optional<double> shares_ = 0;  // In percent. Nothing once a row has none.
  bool shares_have_fractions_ = false;
  std::size_t rows_ = 0;
  std::size_t untimed_ = 0;
  std::size_t skipped_ = 0;
  std::size_t first_skipped_ = 0;
};

}  // namespace

Status read_table(const File& file, Detail detail, Notes& notes, const Visit& visit) {
  const std::string& path = file.path.native();
  NPUKIT_ASSIGN(CsvReader reader, CsvReader::open(file));
  NPUKIT_ASSIGN(Header header, read_header(reader, path));
  if (detail < Detail::Shapes) header[Field::Shapes] = header[Field::Stream] = {};
  if (detail < Detail::Counters) header.counters.clear();
  return TableReader(path, std::move(reader), std::move(header), notes).read(detail, visit);
}

}  // namespace npukit::profile
