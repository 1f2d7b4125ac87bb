// Putting state back, and cleaning up.
#pragma once

#include <utility>

#include "base/log.h"
#include "npukit/error.h"

namespace npukit::device {

template <typename Action>
class ScopeExit {
 public:
  explicit ScopeExit(Action action) : action_(std::move(action)) {}
  ScopeExit(const ScopeExit&) = delete;
  ScopeExit& operator=(const ScopeExit&) = delete;
  ~ScopeExit() { action_(); }

 private:
  Action action_;
};

// Makes a call that restores the application's state. The work is done by then and its result
// stands, so a failure gets a second try and then a warning.
template <typename Call, typename Argument>
void put_back(const Call& call, Argument argument) {
  if (call(argument) == 0) return;
  if (const auto code = call(argument); code != 0) {
    log(LogLevel::Warning, "cannot restore this thread's device state: {} failed with error {}",
        call.name, code);
  }
}

// For a step that gives something back, which a passing fault should not leak.
template <typename Step>
Status try_twice(const Step& step) {
  return step() ? Status{} : step();
}

// For clean-up that goes on after a failed step.
inline void keep_first_failure(Status& outcome, const Status& step) {
  if (outcome) outcome = step;
}

}  // namespace npukit::device
