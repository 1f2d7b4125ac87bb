#pragma once

#include "store/tiers/disk/backend/folder.h"

namespace npukit::store::disk {

// Brings a locked folder's files to the current format version, with their values in the default
// namespace. Wherever it is killed, the next call finishes the work, and nothing is lost.
Status migrate_folder(const Folder& folder);

}  // namespace npukit::store::disk
