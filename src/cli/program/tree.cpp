#include "cli/program/tree.h"

#include <algorithm>

#include "base/text.h"

namespace npukit::cli {

Argument::Argument(std::string_view shown, std::string description)
    : form(shown), help(std::move(description)) {
  for (const auto spelling : split(shown.substr(0, shown.find_first_of(" .")), ',')) {
    names.emplace_back(spelling);
  }
}

const std::string& Argument::name() const {
  return names.size() > 1 && names[0].size() == 2 ? names[1] : names[0];
}

const Node* Node::find(std::string_view command) const {
  const auto found = std::ranges::find(commands, command, &Node::name);
  return found == commands.end() ? nullptr : &*found;
}

std::vector<Argument> Node::all_arguments() const {
  std::vector<Argument> all = arguments;
  if (has_json) all.emplace_back("--json", "Print one JSON object");
  all.emplace_back("-h,--help", "Print this help");
  all.emplace_back("--version", "Print npukit's version");
  return all;
}

}  // namespace npukit::cli
