#pragma once

#include "native/http/capacity.h"

namespace npukit::memcache {

void add_metrics(MetricsPage& page, Store& store, const Readings& readings);

// Returns one line of NAME=VALUE words.
std::string summary_line(Store& store, const Readings& readings);

// Returns a table of the time that allocating takes. Here that is part of a put.
std::string latency_table(const Traffic& traffic);

}  // namespace npukit::memcache
