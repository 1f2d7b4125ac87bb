#include "cli/profile/commands.h"

#include <cmath>

#include "cli/parts.h"

namespace npukit::cli {

void declare_profile(Command program) {
  using namespace profiling;
  const Command group = program.command(
      "profile", "Record Ascend profiles, and explain them",
      "npukit profile record -o prof -- python infer.py\nnpukit profile summary prof");
  for (const auto add : {add_record, add_export, add_summary, add_diff, add_trace}) add(group);
}

namespace profiling {

void add_timeout(Command& command, std::chrono::milliseconds& timeout) {
  command.time("--timeout", timeout, "Give up on the export after this long (default: 30m)");
}

Result<profile::Profile> load(const std::string& path, profile::Shapes shapes) {
  return while_showing("Reading", [&] { return profile::load_profile(path, shapes); });
}

double in_microseconds(double nanoseconds) { return std::round(nanoseconds) / 1000; }

Json report(const profile::Notes& notes) {
  print_warnings(notes.warnings);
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

void print_section(Table table, std::uint64_t limit) {
  const std::size_t rows = table.size() - 1;
  if (rows == 0) return;
  if (rows > limit) table.resize(limit + 1);
  fmt::print("\n");
  print_table(table);
  print_left_out(rows + 1 - table.size());
}

}  // namespace profiling
}  // namespace npukit::cli
