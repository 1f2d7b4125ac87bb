// Options that a parser reads straight into a variable.
#pragma once

#include <string>

#include "base/errors.h"

namespace npukit::cli {

// For Command::parsed(). `parse` returns a Result.
template <typename Target, typename Parse>
auto into(Target& target, Parse parse) {
  return [&target, parse](const std::string& text) -> Status {
    NPUKIT_ASSIGN(target, parse(text));
    return {};
  };
}

}  // namespace npukit::cli
