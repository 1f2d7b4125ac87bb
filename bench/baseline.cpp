// The loops that the benchmarks must not run in Python. Loaded by harness/memory.py.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace {

struct Copy {
  void* to;
  const void* from;
  std::size_t size;
};

// Odd, so that no two words of a pattern are equal and a misplaced piece shows.
constexpr std::uint64_t kPatternStep = 0x9e3779b97f4a7c15;

}  // namespace

extern "C" {

// The baseline of every copy: libc's memcpy on one thread, once for each piece.
[[gnu::visibility("default")]] void copy_pieces(const Copy* copies, std::size_t count) {
  for (const Copy& copy : std::span(copies, count)) {
    std::memcpy(copy.to, copy.from, copy.size);
  }
}

[[gnu::visibility("default")]] void write_pattern(std::uint64_t* words, std::size_t count) {
  std::uint64_t next = 0;
  for (std::uint64_t& word : std::span(words, count)) {
    next += kPatternStep;
    word = next;
  }
}

[[gnu::visibility("default")]] bool holds_pattern(const std::uint64_t* words, std::size_t count) {
  std::uint64_t next = 0;
  std::uint64_t differences = 0;
  for (const std::uint64_t word : std::span(words, count)) {
    next += kPatternStep;
    differences |= word ^ next;
  }
  return differences == 0;
}

}  // extern "C"
