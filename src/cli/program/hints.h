// Telling the user that a word is unknown, and what they may have meant.
#pragma once

#include "cli/program/node.h"

namespace npukit::cli {

std::string unknown_command(const Node& root, const Node& group, const std::string& word);
std::string unknown_option(const Node& command, const std::string& word);

}  // namespace npukit::cli
