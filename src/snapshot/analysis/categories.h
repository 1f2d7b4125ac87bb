// What each block is for.
#pragma once

#include "npukit/snapshot_replay.h"

namespace npukit::snapshot {

// Sets each block's category: the one that the file gives, else by its stack and its lifetime.
void assign_categories(History& history);

}  // namespace npukit::snapshot
