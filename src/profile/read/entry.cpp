#include "profile/read/entry.h"

#include <algorithm>
#include <array>

#include "base/text.h"
#include "profile/read/text_input.h"

namespace npukit::profile {

void Notes::warn(std::string message) {
  if (std::ranges::find(warnings, message) == warnings.end()) {
    warnings.push_back(std::move(message));
  }
}

void Notes::missing(std::string message) {
  complete = false;
  warn(std::move(message));
}

std::string clean_text(std::string_view text) {
  constexpr std::string_view kNoBreakSpace = "\xC2\xA0";
  std::string clean = to_utf8(text);
  for (std::size_t at = 0; (at = clean.find(kNoBreakSpace, at)) != std::string::npos;) {
    clean.erase(at, 1);
    clean[at] = ' ';
  }
  clean = std::string(trim(clean));
  const std::string lower = lower_case(clean);
  constexpr std::array kNothing{"", "n/a", "#n/a", "na", "nan", "null", "-"};
  return std::ranges::find(kNothing, lower) != kNothing.end() ? std::string(kUnknown) : clean;
}

}  // namespace npukit::profile
