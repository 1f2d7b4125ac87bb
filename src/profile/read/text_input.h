// The text of a profile's files.
#pragma once

#include "base/text_reader.h"
#include "profile/read/discovery.h"

namespace npukit::profile {

// The first read refuses archives and workbooks by name.
Result<TextReader> open_text(const File& file);

// For what may hold any bytes, as a database's cells and folders' names. What is not UTF-8 is
// written as printable() does.
std::string to_utf8(std::string_view bytes);

// The start of `text`, fit to quote in a message.
std::string excerpt(std::string_view text);

}  // namespace npukit::profile
