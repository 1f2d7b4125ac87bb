// Small files that other processes leave: bind journals, hold records and shared libraries.
#include <algorithm>

#include "base/cpu_set.h"
#include "bind/journal.h"
#include "device/elf.h"
#include "harness.h"
#include "hold/registry.h"

namespace npukit::fuzz {

void fuzz_records(std::string_view input) {
  if (const auto journal = bind::parse_journal(input)) {
    const std::string text = format_journal(*journal);
    const auto again = bind::parse_journal(text);
    require(again && format_journal(*again) == text);
    require(std::ranges::equal(again->shared, journal->shared, [](auto& one, auto& other) {
      return one.owner == other.owner && one.root == other.root;
    }));
    // These go into masks.
    for (const int cpu : journal->plan.pool()) require(cpu >= 0 && cpu < kMaxCpus);
  }
  if (const auto listing = hold::decode_listing(input)) {
    require(listing->pid >= 0 && listing->started >= 0);
    const std::string text = hold::encode_listing(*listing);
    require(hold::encode_listing(hold::decode_listing(text).value()) == text);
  }
  for (const std::string& name : device::needed_libraries(Source::file(input).path())) {
    require(!name.empty() && input.find(name) != std::string_view::npos);
  }
}

}  // namespace npukit::fuzz
