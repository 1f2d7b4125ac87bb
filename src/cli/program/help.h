// The commands that describe the others.
#pragma once

#include "cli/program/node.h"

namespace npukit::cli {

std::string help_of(const Node& command);

void declare_help(Node& root);
void declare_completion(Node& root);

}  // namespace npukit::cli
