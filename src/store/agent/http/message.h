// Requests and replies as the routes see them, and keys as text.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/size.h"

namespace npukit::store::http {

inline constexpr std::size_t kMaxHeadBytes = 32 * kKiB;
inline constexpr std::size_t kMaxBodyBytes = kMiB;

struct Request {
  std::string_view method;  // GET stands for HEAD too.
  std::string_view target;  // As it was sent.
  std::string_view authorization;
  std::string_view body;
  bool has_body = false;  // Also one in chunks, which a DELETE leaves unread.
  int socket = -1;

  [[nodiscard]] std::string_view path() const { return target.substr(0, target.find('?')); }
  // As they were sent, with any repeats.
  [[nodiscard]] std::vector<std::string_view> parameter_names() const;
  // Each value that the query gives for `name`, decoded.
  [[nodiscard]] std::vector<std::string> parameters(std::string_view name) const;
  // The first, unless it is empty.
  [[nodiscard]] std::optional<std::string> parameter(std::string_view name) const;
};

struct Reply {
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
  int status = 200;
};

bool is_utf8(std::string_view bytes);

// One line of UTF-8: control characters, backslashes and bytes that are not UTF-8 become \xNN.
std::string as_line(std::string_view bytes);

}  // namespace npukit::store::http
