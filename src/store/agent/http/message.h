// Requests and replies as the routes see them.
#pragma once

#include <functional>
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
  std::string_view target;  // It is not decoded.
  std::string_view authorization;
  std::string_view body;
  bool has_body = false;  // A chunked body counts too, though a DELETE leaves it unread.
  int socket = -1;

  [[nodiscard]] std::string_view path() const { return target.substr(0, target.find('?')); }
  // The names are not decoded, and may repeat.
  [[nodiscard]] std::vector<std::string_view> parameter_names() const;
  // Returns each value that the query gives for `name`, decoded.
  [[nodiscard]] std::vector<std::string> parameters(std::string_view name) const;
  // Returns the first value, unless it is empty.
  [[nodiscard]] std::optional<std::string> parameter(std::string_view name) const;
};

struct Reply {
  std::string body;
  const char* content_type = "text/plain; charset=utf-8";
  int status = 200;
  // If set, it writes the body in pieces, after the route has returned. `write` gives false once
  // the client has gone.
  std::function<void(const std::function<bool(std::string_view)>& write)> stream;
};

}  // namespace npukit::store::http
