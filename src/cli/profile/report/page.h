// The report's page, with "%DATA%" where its JSON goes.
#pragma once

#include <string_view>

namespace npukit::cli::profiling {

std::string_view report_page();

}  // namespace npukit::cli::profiling
