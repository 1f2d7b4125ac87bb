// Words for people, and the lines that go to stderr.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/escape.h"

namespace npukit::cli {

// "1 key", "2 keys".
std::string counted(std::uint64_t count, std::string_view noun);

// These write to stderr. A terminal may have hung up by now, so a failure is ignored.
void say(std::string_view text);
void print_error(std::string_view message);
void print_warning(std::string_view message);
void print_warnings(const std::vector<std::string>& messages);

}  // namespace npukit::cli
