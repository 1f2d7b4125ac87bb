#pragma once

#include <initializer_list>
#include <span>
#include <string>
#include <string_view>

#include "store/core/digest.h"

namespace npukit::store::directory {

class Commands {
 public:
  Commands() = default;
  Commands(std::initializer_list<std::initializer_list<std::string_view>> commands) {
    for (const auto& words : commands) add(words);
  }

  void add(std::initializer_list<std::string_view> words) {
    begin(*words.begin(), words.size() - 1);
    for (const std::string_view word : std::span(words).subspan(1)) argument(word);
  }
  // Adds the command that reads a key's location records.
  void add_look_up(const Digest& key);
  // Exactly `arguments` calls of argument() must follow.
  void begin(std::string_view verb, std::size_t arguments);
  void argument(std::string_view word);
  void clear() {
    bytes_.clear();
    count_ = 0;
  }

  [[nodiscard]] std::string_view bytes() const { return bytes_; }
  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  void header(char kind, std::size_t number);

  std::string bytes_;
  std::size_t count_ = 0;
};

}  // namespace npukit::store::directory
