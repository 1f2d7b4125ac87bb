// Recording a whole program, under msprof.
#pragma once

#include <string>
#include <vector>

#include "npukit/profile.h"

namespace npukit::profile {

struct LaunchOptions {
  std::vector<std::string> command;
  std::filesystem::path path;
  Metrics metrics = Metrics::PipeUtilization;
  bool store_spans = false;
  std::chrono::milliseconds export_timeout = kDefaultExportTimeout;
};

struct Launched {
  int status = 0;  // The command's, as a shell gives it.
  std::filesystem::path path;
  Status exported;
};

Result<Launched> launch(const LaunchOptions& options);

// Reads msprof's name for a set of metrics, in any case, or "none".
Result<Metrics> parse_metrics(const std::string& name);
// Those names, with spaces between them.
std::string metrics_names();

}  // namespace npukit::profile
