// `fuzz_replay TARGET FILE...` gives each file to the target. It needs no libFuzzer.
#include <fmt/core.h>

#include <map>

#include "harness.h"

int main(int count, char** arguments) {
  using namespace npukit::fuzz;
  const std::map<std::string_view, Target*> targets = {
      {"directory", fuzz_directory}, {"disk", fuzz_disk},       {"host", fuzz_host},
      {"profile", fuzz_profile},     {"records", fuzz_records}, {"snapshot", fuzz_snapshot},
      {"trace", fuzz_trace},         {"values", fuzz_values},   {"wire", fuzz_wire}};
  require(count > 2);
  for (int i = 2; i < count; ++i) {
    fmt::print(stderr, "{}\n", arguments[i]);
    targets.at(arguments[1])(npukit::read_file(arguments[i]).value());
  }
}
