// CANN's profiler, from start to stop. Not thread-safe.
#pragma once

#include <map>
#include <optional>

#include "npukit/profile.h"
#include "profile/record/api.h"

namespace npukit::profile {

class Recording {
 public:
  explicit Recording(const Api& api) : api_(api) {}

  // Undoes its own work if it fails.
  Status start(const SessionOptions& options);
  // Makes every clean-up call that is due.
  Status stop();
  [[nodiscard]] bool running() const { return running_; }

  [[nodiscard]] Status report(const Kernel& kernel) const;
  Result<std::uint32_t> begin_range(std::string_view name);
  // Does nothing if the range has ended.
  Status end_range(std::uint32_t id);

 private:
  Status set_up(const SessionOptions& options);

  const Api api_;
  bool initialised_ = false;
  void* config_ = nullptr;
  bool running_ = false;
  bool shows_spans_ = false;
  std::map<std::uint32_t, void*> stamps_;  // Of the open ranges.
};

// Keeps the first error's code, and the words of both.
void add_failure(Status& all, const Status& next);

}  // namespace npukit::profile
