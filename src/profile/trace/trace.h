// Joining profiles into one Chrome trace.
#pragma once

#include <filesystem>
#include <span>

#include "npukit/error.h"
#include "profile/read/entry.h"

namespace npukit::profile {

struct WrittenTrace {
  std::size_t events = 0;  // Without metadata.
  Nanoseconds origin = 0;  // The profiles' time that is 0 in the trace.
  std::vector<std::string> files;
  Notes notes;
};

// Takes each run's timeline, else draws its table of tasks, and adds the store's spans. `output` is
// replaced only once it is whole, and never if it is one of the inputs.
Result<WrittenTrace> write_trace(std::span<const std::string> paths,
                                 const std::filesystem::path& output,
                                 const std::string& encoding = {});

}  // namespace npukit::profile
