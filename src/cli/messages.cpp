#include "cli/messages.h"

#include <fmt/core.h>
#include <unistd.h>

#include <tuple>

#include "base/file.h"

namespace npukit::cli {

std::string printable(std::string_view text, std::string_view kept) {
  std::string shown;
  unsigned char previous = 0;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (previous == 0xC2 && byte >= 0x80 && byte < 0xA0) {  // U+0080 to U+009F are controls too.
      shown.pop_back();
      shown += fmt::format("\\xc2\\x{:02x}", byte);
    } else if ((byte < 0x20 || byte == 0x7F || c == '\\') && kept.find(c) == kept.npos) {
      shown += fmt::format("\\x{:02x}", byte);
    } else {
      shown += c;
    }
    previous = byte;
  }
  return shown;
}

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
