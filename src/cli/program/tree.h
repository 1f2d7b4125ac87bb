// The commands as they were declared. The parser, the help and the completion all read this.
#pragma once

#include <list>
#include <set>

#include "cli/command.h"

namespace npukit::cli {

struct Argument {
  // `shown` is as Command describes it.
  Argument(std::string_view shown, std::string description);

  [[nodiscard]] bool is_positional() const { return !form.starts_with('-'); }
  [[nodiscard]] bool repeats() const { return form.ends_with("..."); }
  // The first that is not a single letter.
  [[nodiscard]] const std::string& name() const;

  std::string form;
  std::string help;
  std::vector<std::string> names;
  std::string offers;
  Command::Reader read;  // A flag has none.
  bool* flag = nullptr;
  bool required = false;
  bool follows_dashes = false;
};

// Every name of each argument that is on the command line.
using Given = std::set<std::string>;

struct Node {
  [[nodiscard]] const Node* find(std::string_view command) const;
  // Its own, and then those that all commands have.
  [[nodiscard]] std::vector<Argument> all_arguments() const;

  std::string name;
  std::string path;  // "npukit store create".
  std::string help;
  std::string examples;
  std::vector<Argument> arguments;
  std::vector<std::function<Status(const Given&)>> rules;
  std::list<Node> commands;
  Command::Action action;  // A mere group has none.
  bool has_json = true;
  bool blames_arguments = false;
};

}  // namespace npukit::cli
