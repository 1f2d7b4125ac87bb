// Reading a command line. Only parser.cpp includes CLI11, which is slow to compile.
#pragma once

#include "cli/program/tree.h"

namespace npukit::cli {

struct Invocation {
  const Node* command = nullptr;  // The last that was named, else the root.
  Given given;
  // All that is wrong. With --help or --version, only an unknown command is.
  std::vector<std::string> problems;
};

// Also sets the variables of that command's arguments. `words` lacks the program's name.
Invocation parse_command_line(const Node& root, const std::vector<std::string>& words);

}  // namespace npukit::cli
