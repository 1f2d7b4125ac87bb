// Gathering and printing the findings.
#pragma once

#include <vector>

#include "cli/doctor/finding.h"

namespace npukit::cli::doctor {

class Report {
 public:
  explicit Report(bool json) : json_(json) {}

  // For people, it is printed at once.
  void add(const Finding& finding);
  void finish(const std::string& runtime) const;
  [[nodiscard]] bool has_problem() const { return count(Verdict::Problem) != 0; }

 private:
  [[nodiscard]] std::ptrdiff_t count(Verdict verdict) const;

  bool json_;
  std::vector<Finding> findings_;
};

}  // namespace npukit::cli::doctor
