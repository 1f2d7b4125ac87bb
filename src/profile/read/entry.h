// What the readers of all file formats deliver.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "profile/read/numbers.h"

namespace npukit::profile {

enum class Content {
  Tasks,       // One entry for each kernel or collective that ran on a device.
  OpTotals,    // One for each operator type and core type, without communication.
  HostCalls,   // Calls into CANN, one by one or summed. `core` is the API's level.
  Steps,       // The tasks that start within `time` of `start` belong to step number `step`.
  ListedTime,  // The profiler's own split of a collective: `time` waits, and `longest` transfers.
};

// One of the profiled processes in a file. Only a joined trace has several, and labels them.
struct Process {
  std::string label;
  std::optional<int> rank;
};

struct Counters;

// Text is as in the file, and valid only during the visit. What is unknown is empty or "N/A".
struct Entry {
  Content content = Content::Tasks;
  std::string_view name;
  std::string_view op_type;
  std::string_view core;
  std::string_view shapes;
  std::string_view stream;
  const Process* process = nullptr;
  const Counters* counters = nullptr;
  std::int64_t step = 0;
  std::optional<int> device;
  std::optional<Nanoseconds> start;
  Nanoseconds time = 0;
  Nanoseconds longest = 0;
  std::uint64_t count = 1;
};

// A cell that is short and seldom differs from the row before, as a device's or a step's number.
class LastText {
 public:
  bool changes_to(std::string_view text) {
    // With a predicate it is a loop in line, which is quicker here than a call to memcmp.
    if (std::ranges::equal(text, text_, std::equal_to())) return false;
    text_ = text;
    return true;
  }

 private:
  std::string text_;
};

using Visit = std::function<void(const Entry&)>;

// How much to read of each task. Shapes are far along a row and multiply the groups, and counters
// are further still. Each level includes those before it, and streams come with the shapes.
// Only Comparison takes start times that a spreadsheet rounded to kRoundedStartStep: they tell the
// time of a step, but not how short tasks overlap.
enum class Detail { Names, Shapes, Comparison, Counters };

// A spreadsheet keeps 15 of the 16 digits of a timestamp in microseconds.
inline constexpr Nanoseconds kRoundedStartStep = 10'000;

// What the user must know about the files that were read.
struct Notes {
  std::vector<std::string> warnings;
  bool complete = true;
  bool has_rounded_starts = false;

  void warn(std::string message);
  // Part of the profile is not there.
  void missing(std::string message);
};

inline constexpr std::string_view kUnknown = "N/A";

// Trimmed UTF-8, with kUnknown for every way to say nothing.
std::string clean_text(std::string_view text);

}  // namespace npukit::profile
