#include "profile/read/entry.h"

#include <strings.h>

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

bool is_communication(std::string_view core) {
  const std::string lower = lower_case(core);
  return lower == "hccl" || lower == "communication";
}

bool is_kernel(std::string_view core) {
  constexpr std::array<std::string_view, 5> kPrefixes{"AI", "MIX", "KERNEL", "DSA", "DVPP"};
  return std::ranges::any_of(kPrefixes, [&](std::string_view prefix) {
    return core.size() >= prefix.size() && strncasecmp(&core[0], &prefix[0], prefix.size()) == 0;
  });
}

}  // namespace npukit::profile
