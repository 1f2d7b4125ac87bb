// The simulated libms_tools_ext.so.
#include <fmt/core.h>

#include <map>
#include <mutex>

#include "journal.h"

using namespace npukit::sim::prof;

namespace {

struct Range {
  std::string name;
  std::uint64_t start_ns;
};

std::mutex mutex;
std::uint64_t last_id = 0;

std::map<std::uint64_t, Range> ranges;

}  // namespace

NPUKIT_SIM_CALL std::uint64_t mstxRangeStartA(const char* name, void* /*stream*/) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__, name)) return 0;
  ranges[++last_id] = {name, wall_time_ns()};
  return last_id;
}

NPUKIT_SIM_CALL void mstxRangeEnd(std::uint64_t id) {
  const std::scoped_lock lock(mutex);
  if (must_fail(__func__) || id == 0) return;
  if (const auto range = ranges.extract(id)) {
    record(fmt::format("range\t{}\t{}\t{}", range.mapped().start_ns, wall_time_ns(),
                       range.mapped().name));
  } else {
    violation("no such mstx range");
  }
}
