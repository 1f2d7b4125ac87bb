#include "profile/read/collective_times.h"

#include <cmath>

#include "base/errors.h"
#include "profile/read/json_input.h"
#include "profile/read/sqlite.h"

namespace npukit::profile {
namespace {

Nanoseconds from_milliseconds(double time) {
  return time > 0 ? std::llround(std::min(time * 1e6, 1e18)) : 0;
}

// The file is {STEP: {KIND: {"NAME@GROUP": {"Communication Time Info": {...}, ...}}}}.
class TimesBuilder final : public JsonHandler {
 public:
  explicit TimesBuilder(ListedTimes& times) : times_(times) {}

  bool key(std::string& name) override {
    if (depth() == 3) collective_ = name.substr(0, name.find('@'));
    if (depth() == 4) in_times_ = name == "Communication Time Info";
    key_ = name;
    return true;
  }

 private:
  [[nodiscard]] bool is_at_times() const { return depth() == 5 && in_times_; }

  bool value(const std::string& text, bool /*is_string*/) override {
    if (!is_at_times()) return true;
    const auto scaled = [&](int digits) {
      return std::clamp<Nanoseconds>(parse_scaled(text, digits).value_or(0), 0, kMaxTime);
    };
    if (key_ == "Start Timestamp(us)") time_.start = static_cast<double>(scaled(0));
    if (key_ == "Wait Time(ms)") time_.wait = scaled(6);
    if (key_ == "Transit Time(ms)") time_.transit = scaled(6);
    return true;
  }

  bool open(char /*bracket*/) override { return true; }

  bool close(char /*bracket*/) override {
    if (is_at_times()) times_[collective_].push_back(std::exchange(time_, {}));
    return true;
  }

  ListedTimes& times_;
  std::string collective_;
  std::string key_;
  bool in_times_ = false;
  ListedTime time_;
};

}  // namespace

Result<ListedTimes> read_collective_times(const File& file) {
  ListedTimes times;
  if (file.kind == FileKind::CollectivesJson) {
    TimesBuilder builder(times);
    NPUKIT_ASSIGN(const bool is_whole, parse_json(file, builder));
    if (!is_whole) return fail(ErrorCode::Corrupt, "{} is cut off", file.path.native());
  } else {
    NPUKIT_ASSIGN(SqliteFile database, SqliteFile::open(file.path));
    NPUKIT_TRY(database.scan(
        "CommAnalyzerTime", {"hccl_op_name", "start_timestamp?", "wait_time", "transit_time"},
        [&](const SqliteRow& row) {
          const std::string_view name = row.text(0);
          times[std::string(name.substr(0, name.find('@')))].push_back(
              {row.real(1), from_milliseconds(row.real(2)), from_milliseconds(row.real(3))});
        }));
  }
  for (auto& [name, listed] : times) std::ranges::stable_sort(listed, {}, &ListedTime::start);
  return times;
}

}  // namespace npukit::profile
