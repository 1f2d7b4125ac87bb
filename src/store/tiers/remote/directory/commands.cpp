#include "store/tiers/remote/directory/commands.h"

#include <array>
#include <charconv>

#include "store/tiers/remote/directory/format.h"

namespace npukit::store::directory {

void Commands::header(char kind, std::size_t number) {
  std::array<char, 24> line{kind};
  char* end = std::to_chars(&line[1], &line[21], number).ptr;
  *end++ = '\r';
  *end++ = '\n';
  bytes_.append(line.data(), static_cast<std::size_t>(end - line.data()));
}

void Commands::begin(std::string_view verb, std::size_t arguments) {
  ++count_;
  header('*', arguments + 1);
  argument(verb);
}

void Commands::argument(std::string_view word) {
  header('$', word.size());
  bytes_.append(word).append("\r\n");
}

void Commands::add_look_up(const Digest& key) {
  static_assert(sizeof(KeyName) == 21);
  ++count_;
  bytes_.append("*2\r\n$5\r\nHVALS\r\n$21\r\n").append(bytes_of(KeyName(key))).append("\r\n");
}

}  // namespace npukit::store::directory
