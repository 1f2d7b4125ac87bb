// Reading a command line.
#pragma once

#include "cli/program/node.h"

namespace npukit::cli {

struct Invocation {
  const Node* command = nullptr;  // It is the last that was named, or else the root.
  Words problems;                 // With --help or --version, most are left out.
};

// Also sets the variables of that command's arguments. `words` lacks the program's name.
Invocation parse_command_line(Node& root, const Words& words);

}  // namespace npukit::cli
