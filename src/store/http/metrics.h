// A store's figures in the text forms that monitoring reads.
#pragma once

#include <string>

#include "store/http/figures.h"

namespace npukit::store::http {

// Our own metrics, then MemCache's.
std::string prometheus_text(const Figures& figures);

// MemCache's line of NAME=VALUE words.
std::string summary_line(const Figures& figures);

// MemCache's table of the time that allocating takes. Here that is part of a put.
std::string latency_table(const Traffic& traffic);

}  // namespace npukit::store::http
