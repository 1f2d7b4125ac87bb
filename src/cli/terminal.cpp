#include "cli/terminal.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "base/environment.h"
#include "cli/messages.h"

namespace npukit::cli {

bool is_terminal(int descriptor) {
  return isatty(descriptor) != 0 && environment("TERM") != "dumb";
}

std::string coloured(std::string_view text, Colour colour, int descriptor) {
  if (!is_terminal(descriptor) || environment("NO_COLOR")) return std::string(text);
  return fmt::format("\x1b[{}m{}\x1b[0m", static_cast<int>(colour), text);
}

std::string bar(std::uint64_t part, std::uint64_t whole) {
  constexpr std::uint64_t kWidth = 24;
  const std::uint64_t full = (kWidth * part + whole / 2) / std::max<std::uint64_t>(whole, 1);
  return fmt::format("[{:{}}]", std::string(std::min(full, kWidth), '#'), kWidth);
}

Progress::Progress(std::string label)
    : label_(std::move(label)), on_terminal_(is_terminal(STDERR_FILENO)) {
  if (on_terminal_) say(fmt::format("{}{}...", kEraseLine, label_));
}

Progress::~Progress() {
  if (on_terminal_) say(kEraseLine);
}

void Progress::update(std::size_t done, std::size_t total) {
  if (!on_terminal_) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + std::chrono::milliseconds(100);
  say(fmt::format("\r{}: {}%", label_, 100 * done / std::max<std::size_t>(total, 1)));
}

}  // namespace npukit::cli
