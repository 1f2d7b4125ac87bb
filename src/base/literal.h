// Bytes from outside, fit to quote in a message.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace npukit {

// In quotes, with all but printable ASCII escaped. fmt's {:?} would do, but version 9 aborts on
// some text that is not UTF-8.
inline std::string as_literal(std::string_view bytes) {
  constexpr std::string_view kSpecial = "\"\\\n\r\t";
  constexpr std::string_view kEscaped = "\"\\nrt";
  std::string text = "\"";
  for (const char c : bytes) {
    if (const auto at = kSpecial.find(c); at != std::string_view::npos) {
      text += {'\\', kEscaped[at]};
    } else if (c >= ' ' && c <= '~') {
      text += c;
    } else {
      text += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return text + '"';
}

}  // namespace npukit
