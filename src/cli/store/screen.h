// The whole terminal, for a live view.
#pragma once

#include <termios.h>

#include <chrono>
#include <optional>
#include <string>

#include "base/file.h"

namespace npukit::cli {

// Gives the terminal back as it was when it ends, and while Ctrl-Z has the process stopped.
class Screen {
 public:
  static bool is_available();

  // It blocks the signals that it handles, for good.
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  // Lines and columns that do not fit are cut off.
  void show(std::string text);
  // False if the user has pressed q, a signal asks the process to end, or the terminal has gone.
  bool wait(std::chrono::milliseconds time);

 private:
  void enter();
  void leave();
  void draw() const;
  bool handle_signal();

  FileDescriptor signals_;
  std::optional<termios> keyboard_;  // Its settings before, if we read it.
  std::string text_;
};

}  // namespace npukit::cli
