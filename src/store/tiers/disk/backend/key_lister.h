#pragma once

#include "store/tiers/disk/backend/catalog.h"
#include "store/tiers/disk/backend/folder.h"

namespace npukit::store::disk {

// Gives the keys and sizes of one of the disk's pages, the newest page first. Only the files have
// the keys. A value that is written or moved meanwhile may be left out.
Listing list_page(const Folder& folder, const Catalog& catalog, std::uint64_t page);

}  // namespace npukit::store::disk
