// What `npukit hold` shows.
#pragma once

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "npukit/hold.h"

namespace npukit::cli::hold_commands {

// On stderr: a line for each device that starts to wait or gives up, and on a terminal a bar, which
// the destructor erases.
class FillProgress {
 public:
  // `count` is as in HoldOptions.
  explicit FillProgress(int count);
  FillProgress(const FillProgress&) = delete;
  FillProgress& operator=(const FillProgress&) = delete;
  ~FillProgress();

  void show(const std::vector<DeviceHold>& devices);

 private:
  const bool on_terminal_;
  const std::size_t count_;
  std::set<std::pair<int, HoldState>> reported_;
};

// In colour if `descriptor`, where it will be written, is a terminal.
std::string table_of(const std::vector<DeviceHold>& devices, int descriptor);
std::string json_of(const Hold& hold);

}  // namespace npukit::cli::hold_commands
