// How a table writes its numbers, which a spreadsheet may have changed.
#pragma once

#include "profile/read/header.h"

namespace npukit::profile {

// Rounded times are multiples of kRoundedStartStep, and lost ones are coarser still.
enum class StartTimes { Exact, Rounded, Lost };

// Sets the columns' decimal marks, and the unit of the start times, by the rows that are in memory.
// It takes no row from `csv`, and fails if a comma could mean two things.
Result<StartTimes> learn_number_forms(CsvReader& csv, Header& header, const std::string& path);

}  // namespace npukit::profile
