#include "store/agent/http/message.h"

#include <fmt/core.h>

#include <charconv>

#include "base/text.h"

namespace npukit::store::http {
namespace {

std::string decode(std::string_view text) {
  std::string bytes;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char* const digits = &text[i] + 1;
    unsigned char byte = 0;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, byte, 16).ptr == digits + 2) {
      bytes += static_cast<char>(byte);
      i += 2;
    } else {
      bytes += text[i] == '+' ? ' ' : text[i];
    }
  }
  return bytes;
}

struct Character {
  char32_t code = 0;
  std::size_t size = 0;  // 0 if the bytes are not UTF-8.
};

Character first_character(std::string_view bytes) {
  const auto lead = static_cast<unsigned char>(bytes.front());
  if (lead < 0x80) return {lead, 1};
  const std::size_t size = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || bytes.size() < size) return {};
  char32_t code = lead & (0x7F >> size);
  for (const char next : bytes.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  const char32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code < least || code > 0x10FFFF || is_surrogate ? Character{} : Character{code, size};
}

bool is_plain(char32_t code) {
  const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
  const bool ends_a_line = code == 0x2028 || code == 0x2029;
  return !is_control && !ends_a_line && code != '\\';
}

std::vector<std::string_view> pairs_in(std::string_view target) {
  const std::size_t mark = target.find('?');
  return split(mark == std::string_view::npos ? "" : target.substr(mark + 1), '&');
}

}  // namespace

std::vector<std::string_view> Request::parameter_names() const {
  std::vector<std::string_view> names = pairs_in(target);
  for (std::string_view& name : names) name = name.substr(0, name.find('='));
  return names;
}

// cpp-httplib's own parser loses the start of a value that has a '=' in it.
std::vector<std::string> Request::parameters(std::string_view name) const {
  std::vector<std::string> values;
  for (const std::string_view pair : pairs_in(target)) {
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('=')) {
      values.push_back(decode(pair.substr(name.size() + 1)));
    }
  }
  return values;
}

std::optional<std::string> Request::parameter(std::string_view name) const {
  std::vector<std::string> values = parameters(name);
  if (values.empty() || values.front().empty()) return std::nullopt;
  return std::move(values.front());
}

bool is_utf8(std::string_view bytes) {
  while (!bytes.empty()) {
    const std::size_t size = first_character(bytes).size;
    if (size == 0) return false;
    bytes.remove_prefix(size);
  }
  return true;
}

std::string as_line(std::string_view bytes) {
  std::string line;
  while (!bytes.empty()) {
    const auto [code, size] = first_character(bytes);
    if (is_plain(code)) {
      line += bytes.substr(0, size);
      bytes.remove_prefix(size);
    } else {
      line += fmt::format("\\x{:02x}", static_cast<unsigned char>(bytes.front()));
      bytes.remove_prefix(1);
    }
  }
  return line;
}

}  // namespace npukit::store::http
