// Names the files that users give by mistake, for error messages.
#pragma once

#include <optional>
#include <string_view>

namespace npukit {

// Gives a phrase such as "a PNG image" for a file's first bytes, if they show a kind that holds no
// text. `is_inflated` says that the reader has taken gzip off already.
std::optional<std::string_view> foreign_file_kind(std::string_view head, bool is_inflated);

}  // namespace npukit
