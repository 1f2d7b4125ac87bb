// Reading the SQLite form of a profile, as torch_npu and msprof export it.
#pragma once

#include "npukit/error.h"
#include "profile/read/entry.h"

namespace npukit::profile {

// Gives the kernels, collectives, host calls and steps. NotFound, before any visit, if the file is
// empty.
Status read_database(const std::string& path, Detail detail, Notes& notes, const Visit& visit);

}  // namespace npukit::profile
