#include "cli/program/help.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.h"
#include "cli/program/hints.h"

namespace npukit::cli {
namespace {

constexpr std::size_t kLineWidth = 80;
constexpr std::size_t kWidestTerm = 24;  // A longer one gets a line of its own.

struct Entry {
  std::string term;
  std::string meaning;
};

// For a first line that is indented already.
std::string wrapped(std::string_view text, std::size_t indent) {
  std::string lines;
  std::size_t column = indent;
  for (const std::string_view word : split(text, ' ')) {
    if (column > indent && column + 1 + word.size() > kLineWidth) {
      lines += '\n' + std::string(indent, ' ');
      column = indent;
    }
    const std::string_view gap = column > indent ? " " : "";
    lines.append(gap).append(word);
    column += gap.size() + word.size();
  }
  return lines + '\n';
}

std::string section(std::string_view title, const std::vector<Entry>& entries) {
  if (entries.empty()) return "";
  std::size_t width = 0;
  for (const Entry& entry : entries) {
    if (entry.term.size() <= kWidestTerm) width = std::max(width, entry.term.size());
  }
  std::string text = fmt::format("\n{}:\n", title);
  for (const auto& [term, meaning] : entries) {
    const bool fits = term.size() <= width;
    if (!fits) text += fmt::format("  {}\n", term);
    text += fmt::format("  {:{}}  {}", fits ? term : "", width, wrapped(meaning, width + 4));
  }
  return text;
}

std::string usage_of(const Node& command) {
  std::string of_group = command.path + " SUBCOMMAND [OPTIONS]";
  if (!command.action) return of_group;
  std::string needed;
  std::string positionals;
  std::string program;
  for (const CLI::Option* argument : command.arguments()) {
    const bool is_program = argument == command.program;
    const std::string form = (is_program ? "-- " : "") + argument->get_option_text();
    if (argument->get_positional()) {
      (is_program ? program : positionals) +=
          argument->get_required() ? " " + form : " [" + form + "]";
    } else if (argument->get_required()) {
      needed += " " + form;
    }
  }
  return fmt::format("{}{}{} [OPTIONS]{}{}", command.path, positionals, needed, program,
                     command.commands().empty() ? "" : "\n       " + of_group);
}

}  // namespace

std::string help_of(const Node& command) {
  std::vector<Entry> positionals;
  std::vector<Entry> options;
  for (const CLI::Option* argument : command.arguments()) {
    const std::string& form = argument->get_option_text();
    (argument->get_positional() ? positionals : options)
        .push_back({form.empty() ? fmt::format("{}", fmt::join(spellings(*argument), ",")) : form,
                    argument->get_description()});
  }
  std::vector<Entry> commands;
  for (const Node* below : command.commands()) {
    commands.push_back({below->get_name(), below->get_description()});
  }
  const std::vector<std::string_view> examples = split(command.examples, '\n');

  std::string text =
      fmt::format("{}\nUsage: {}\n", wrapped(command.get_description(), 0), usage_of(command));
  text += section("Subcommands", commands) + section("Arguments", positionals) +
          section("Options", options);
  text += examples.size() == 1 ? "\nExample:\n" : "\nExamples:\n";
  for (const std::string_view example : examples) text += fmt::format("  {}\n", example);
  return text;
}

void declare_help(Node& root) {
  const auto subject = std::make_shared<const Node*>(&root);
  const auto names = std::make_shared<std::vector<std::string>>();
  const auto find_subject = [&root, subject, names]() -> Status {
    for (const std::string& name : *names) {
      const std::vector<const Node*> commands = (*subject)->commands();
      const auto below = std::ranges::find(commands, name, &Node::get_name);
      if (below == commands.end()) {
        return fail(ErrorCode::InvalidArgument, "{}", unknown_command(root, **subject, name));
      }
      *subject = *below;
    }
    return {};
  };
  Command(root)
      .command("help", "Show a command's options, and an example", "npukit help store create")
      .texts("NAME...", *names, "The command's name (default: list the commands)")
      .rule(find_subject)
      .has_no_json()
      .runs([subject](bool) {
        fmt::print("{}", help_of(**subject));
        return ExitStatus::Done;
      });
}

}  // namespace npukit::cli
