// Reading a file of any of the profile's formats.
#pragma once

#include "profile/read/database.h"
#include "profile/read/discovery.h"
#include "profile/read/table.h"
#include "profile/read/timeline.h"

namespace npukit::profile {

// NotFound, before any visit, if the file has no content.
inline Status read_entries(const File& file, Detail detail, Notes& notes, const Visit& visit) {
  if (file.is_database()) return read_database(file.path, detail, notes, visit);
  if (file.is_timeline()) return read_timeline(file, detail, notes, visit);
  return read_table(file, detail, notes, visit);
}

}  // namespace npukit::profile
