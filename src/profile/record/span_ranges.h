// The store's spans as ranges of the running profile.
#pragma once

#include "profile/record/api.h"

namespace npukit::profile {

// Only the one recording that CANN allows may call these, in turn. `api` has ranges.
void start_span_ranges(const Api& api);
// Waits a moment for the spans that are open.
void stop_span_ranges();

}  // namespace npukit::profile
