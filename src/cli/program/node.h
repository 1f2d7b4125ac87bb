// A command as CLI11 holds it, with what CLI11 has no place for. CLI11 is slow to compile, so only
// the files of one unity batch include this.
#pragma once

#include <CLI/CLI.hpp>

#include "cli/command.h"

namespace npukit::cli {

using Words = std::vector<std::string>;

struct Node final : CLI::App {
  Node(const std::string& name, std::string full_name, const std::string& help, std::string lines)
      : App(help, name), path(std::move(full_name)), examples(std::move(lines)) {
    set_help_flag();
    allow_extras()->require_subcommand(0, 1);
  }

  [[nodiscard]] std::vector<const Node*> commands() const {
    std::vector<const Node*> nodes;
    for (const App* app : get_subcommands({})) nodes.push_back(static_cast<const Node*>(app));
    return nodes;
  }
  // Returns the arguments that help shows.
  [[nodiscard]] std::vector<const CLI::Option*> arguments() const {
    return get_options([](const CLI::Option* option) { return !option->get_group().empty(); });
  }
  // Tells whether the argument was given to this command or to one above. --all=false was not.
  [[nodiscard]] bool has(const std::string& name) const {
    const CLI::Option* option = get_option_no_throw(name);
    if (option != nullptr && *option) {
      return readers.contains(option) || option->results().back() != "false";
    }
    return parent_ != nullptr && static_cast<const Node*>(parent_)->has(name);
  }

  std::string path;  // For example, "npukit store create".
  std::string examples;
  std::map<const CLI::Option*, Command::Reader> readers;  // A flag has none.
  std::map<const CLI::Option*, std::string> offers;
  const CLI::Option* program = nullptr;  // It takes what follows --.
  std::vector<std::function<Status()>> rules;
  Command::Action action;  // A group has none.
  bool has_json = true;
  bool blames_arguments = false;
};

// Returns "-d" and "--devices", for example. A positional argument has none.
inline Words spellings(const CLI::Option& option) {
  Words names;
  for (const std::string& name : option.get_snames()) names.push_back("-" + name);
  for (const std::string& name : option.get_lnames()) names.push_back("--" + name);
  return names;
}

}  // namespace npukit::cli
