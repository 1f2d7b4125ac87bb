#include "base/escape.h"

#include <fmt/core.h>
#include <utf8.h>

#include <algorithm>
#include <charconv>

namespace npukit {

bool is_utf8(std::string_view bytes) { return utf8::is_valid(bytes.begin(), bytes.end()); }

std::string printable(std::string_view bytes, std::string_view kept) {
  std::string shown;
  const auto escape = [&](char byte) {
    shown += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  };
  for (auto at = bytes.begin(); at != bytes.end();) {
    const auto invalid = utf8::find_invalid(at, bytes.end());
    while (at != invalid) {
      const auto start = at;
      const char32_t code = utf8::next(at, invalid);
      const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
      const bool is_special = is_control || code == '\\' || code == 0x2028 || code == 0x2029;
      if (is_special && kept.find(*start) == std::string_view::npos) {
        std::for_each(start, at, escape);
      } else {
        shown.append(start, at);
      }
    }
    if (at != bytes.end()) escape(*at++);
  }
  return shown;
}

std::string percent_encode(std::string_view bytes) {
  constexpr std::string_view kUnreserved =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~";
  std::string text;
  for (const char byte : bytes) {
    text += kUnreserved.find(byte) != std::string_view::npos
                ? std::string(1, byte)
                : fmt::format("%{:02X}", static_cast<unsigned char>(byte));
  }
  return text;
}

PercentDecoded percent_decode(std::string_view text) {
  PercentDecoded decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    auto byte = static_cast<unsigned char>(text[at]);
    if (byte == '%') {
      const char* const digits = &text[at] + 1;
      if (at + 2 < text.size() && std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
        at += 2;
      } else {
        byte = '%';
        decoded.has_stray_percent = true;
      }
    }
    decoded.bytes += static_cast<char>(byte);
  }
  return decoded;
}

}  // namespace npukit
