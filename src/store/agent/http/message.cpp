#include "store/agent/http/message.h"

#include <algorithm>

#include "base/escape.h"
#include "base/text.h"

namespace npukit::store::http {
namespace {

std::string decode(std::string value) {
  std::ranges::replace(value, '+', ' ');
  return percent_decode(value).bytes;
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
      values.push_back(decode(std::string(pair.substr(name.size() + 1))));
    }
  }
  return values;
}

std::optional<std::string> Request::parameter(std::string_view name) const {
  std::vector<std::string> values = parameters(name);
  if (values.empty() || values.front().empty()) return std::nullopt;
  return std::move(values.front());
}

}  // namespace npukit::store::http
