// What only a terminal is shown: colour, bars and progress.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace npukit::cli {

inline constexpr const char* kEraseLine = "\r\x1b[K";

// False for a dumb one too.
bool is_terminal(int descriptor);

enum class Colour { Red = 31, Green = 32, Yellow = 33, Plain = 39 };

// Unchanged under NO_COLOR, or if `descriptor`, where it will be written, is no terminal.
std::string coloured(std::string_view text, Colour colour, int descriptor);

// "[######      ]".
std::string bar(std::uint64_t part, std::uint64_t whole);

// A line on stderr, if that is a terminal. The destructor erases it.
class Progress {
 public:
  explicit Progress(std::string label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void update(std::size_t done, std::size_t total);

 private:
  std::string label_;
  bool on_terminal_;
  std::chrono::steady_clock::time_point next_draw_;
};

// For work that cannot tell how far it is.
template <typename Work>
auto while_showing(std::string label, const Work& work) {
  const Progress progress(std::move(label));
  return work();
}

}  // namespace npukit::cli
