#include "base/environment.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/log.h"
#include "base/text.h"

namespace npukit {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

bool is_word_for_off(std::string_view text) {
  constexpr std::array<std::string_view, 4> kWords = {"0", "false", "no", "off"};
  return std::ranges::count(kWords, lower_case(text)) != 0;
}

bool environment_flag(const char* name) {
  constexpr std::array<std::string_view, 4> kWords = {"1", "true", "yes", "on"};
  const auto value = environment(name);
  if (!value || is_word_for_off(*value)) return false;
  if (std::ranges::count(kWords, lower_case(*value)) != 0) return true;
  log(LogLevel::Warning, "{} is '{}', which is taken for 0: write 1 or 0", name, *value);
  return false;
}

}  // namespace npukit
