#include "cli/profile/commands.h"

#include <cmath>

#include "base/duration.h"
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
    NPUKIT_ASSIGN(timeout, parse_duration(text));
    if (timeout.count() == 0)
      return fail(ErrorCode::InvalidArgument, "the timeout must be above 0");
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
