#include "base/environment.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace npukit {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool environment_flag(const char* name) {
  const std::string value = environment(name).value_or("");
  return std::ranges::any_of(std::array{"1", "true", "yes", "on"}, [&](const char* word) {
    return strcasecmp(value.c_str(), word) == 0;
  });
}

}  // namespace npukit
