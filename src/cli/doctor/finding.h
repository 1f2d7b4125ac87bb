// One line of the doctor's report.
#pragma once

#include <functional>
#include <string>
#include <utility>

#include "cli/output.h"

namespace npukit::cli::doctor {

enum class Verdict {
  Ok,
  Skipped,
  Warning,  // npukit works, but slower or without some feature.
  Problem,
};

struct Finding {
  std::string name;  // For programs, so it never changes.
  std::string summary;
  Json details = Json::object();
  Verdict verdict = Verdict::Ok;
  std::string remedy;

  // Adds `what` to the summary. The worst verdict stands.
  void flag(Verdict severity, const std::string& what, const std::string& cure);
};

using Sink = std::function<void(const Finding&)>;

Json to_json(const Finding& finding);
Finding finding_from(const Json& json);

}  // namespace npukit::cli::doctor
