// Telling a collective's waiting from its transfer.
#pragma once

#include "profile/analysis/profile.h"

namespace npukit::profile {

// Leaves out each kernel that only runs a collective which the rank lists too. The rank's intervals
// are in order.
void drop_repeated_collectives(Rank& rank);

// Fills each rank's `collectives`. All ranks leave a collective together, so the one on which it is
// shortest came last, and the others waited for it. That needs no common clock.
void split_collectives(std::vector<Rank>& ranks);

}  // namespace npukit::profile
