// Writing any bytes as text: in a URL, or on a line that people read.
#pragma once

#include <string>
#include <string_view>

namespace npukit {

bool is_utf8(std::string_view bytes);

// Control characters, line separators, backslashes and bytes that are not UTF-8 become \xNN. The
// ASCII characters in `kept` stay as they are.
std::string printable(std::string_view bytes, std::string_view kept = {});

std::string percent_encode(std::string_view bytes);

struct PercentDecoded {
  std::string bytes;
  bool has_stray_percent = false;  // A % without two hexadecimal digits is kept as it is.
};
PercentDecoded percent_decode(std::string_view text);

}  // namespace npukit
