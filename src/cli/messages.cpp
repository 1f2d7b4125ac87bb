#include "cli/messages.h"

#include <fmt/core.h>
#include <unistd.h>

#include <tuple>

#include "base/file.h"

namespace npukit::cli {

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void say(std::string_view text) { std::ignore = write_all(STDERR_FILENO, "standard error", text); }

// A message may quote a key that is escaped already, or several lines of another program's.
void print_error(std::string_view message) {
  say(fmt::format("npukit: {}\n", printable(message, "\\\n\t")));
}

void print_warning(std::string_view message) {
  say(fmt::format("npukit: warning: {}\n", printable(message)));
}

void print_warnings(const std::vector<std::string>& messages) {
  for (const std::string& message : messages) print_warning(message);
}

}  // namespace npukit::cli
