#include "cli/profile/commands.h"

#include <cmath>
#include <map>

#include "base/text.h"
#include "cli/parts.h"

namespace npukit::cli {

void declare_profile(Command program) {
  using namespace profiling;
  const Command group = program.group("profile", "Record Ascend profiles, and explain them");
  for (const auto add : {add_record, add_export, add_summary, add_diff, add_trace}) add(group);
}

namespace profiling {

void add_timeout(Command& command, std::chrono::milliseconds& timeout) {
  const auto parse = [&timeout](const std::string& text) -> Status {
    const std::map<std::string, int> seconds_in{{"", 1}, {"s", 1}, {"m", 60}, {"h", 3600}};
    const std::size_t digits = text.find_last_of("0123456789") + 1;
    const auto unit = seconds_in.find(std::string(trim(text.substr(digits))));
    const auto thousandths = profile::parse_scaled(text.substr(0, digits), 3).value_or(0);
    if (unit == seconds_in.end() || thousandths <= 0 || thousandths > INT32_MAX) {
      return fail(ErrorCode::InvalidArgument, "'{}' is not a time such as 90s, 10m or 2h", text);
    }
    timeout = std::chrono::milliseconds(thousandths * unit->second);
    return {};
  };
  command.parsed("--timeout", "TIME", parse,
                 "Give up on the export after this long (default: 30m)");
}

double in_microseconds(double nanoseconds) { return std::round(nanoseconds) / 1000; }

Json report(const profile::Notes& notes) {
  for (const std::string& warning : notes.warnings) {
    fmt::print(stderr, "npukit: warning: {}\n", printable(warning));
  }
  return {{"complete", notes.complete}, {"warnings", notes.warnings}};
}

std::string cell(std::string_view text) {
  constexpr std::size_t kHalf = 30;
  if (text.size() <= 2 * kHalf + 3) return printable(text);
  const auto character_at = [&](std::size_t at) {
    while (at > 0 && (text[at] & 0xC0) == 0x80) --at;
    return at;
  };
  return printable(text.substr(0, character_at(kHalf))) + "..." +
         printable(text.substr(character_at(text.size() - kHalf)));
}

void print_section(Table table, std::uint64_t top) {
  const std::size_t rows = table.size() - 1;
  if (rows == 0) return;
  if (rows > top) table.resize(top + 1);
  fmt::print("\n");
  print_table(table);
  if (rows > top) fmt::print("... and {} more\n", rows - top);
}

}  // namespace profiling
}  // namespace npukit::cli
