// Reading any of the profiler's CSV tables.
#pragma once

#include "npukit/error.h"
#include "profile/read/discovery.h"

namespace npukit::profile {

// The header says what the table holds. NotFound, before any visit, if the file has no content.
Status read_table(const File& file, Detail detail, Notes& notes, const Visit& visit);

}  // namespace npukit::profile
