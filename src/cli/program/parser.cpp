#include "cli/program/parser.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "cli/program/hints.h"

namespace npukit::cli {
namespace {

using Words = std::vector<std::string>;

// CLI11 would take the key "[a,b]" for a list of two, and "++" for the end of a command. A final
// NUL, which no argument can have, stops that. It also wants the words last first.
Words guarded(Words words) {
  for (std::string& word : words) {
    if (word == "++" || (word.starts_with('[') && word.ends_with(']'))) word += '\0';
  }
  std::ranges::reverse(words);
  return words;
}

std::string unguarded(std::string word) {
  if (word.ends_with('\0')) word.pop_back();
  return word;
}

// CLI11 gives each word to its argument. The values are judged afterwards, so that every fault can
// be told at once, and in our own words.
void describe(const Node& node, CLI::App& app) {
  for (const Argument& argument : node.all_arguments()) {
    const std::string names = fmt::format("{}", fmt::join(argument.names, ","));
    if (argument.flag != nullptr) {
      app.add_flag(names, *argument.flag);
    } else if (!argument.read) {
      app.add_flag(names);
    } else {
      CLI::Option* option = app.add_option(names)->take_all()->required(argument.required);
      if (argument.repeats()) option->expected(1, -1)->allow_extra_args();
    }
  }
  // Once its positionals have a value each, a command would leave what follows -- to its group. So
  // it gets one that takes no value.
  if (node.action) {
    app.validate_positionals()->add_option("NOTHING")->check(
        [](const std::string&) { return "no"; });
  }
  app.require_subcommand(0, 1);
  for (const Node& command : node.commands) describe(command, *app.add_subcommand(command.name));
}

// One of the commands that were named, or the root.
struct Level {
  const Node* node;
  const CLI::App* app;

  [[nodiscard]] Words values(const Argument& argument) const {
    Words words = app->get_option(argument.name())->results();
    std::ranges::transform(words, words.begin(), unguarded);
    return words;
  }

  [[nodiscard]] Words strays() const {
    Words words = app->remaining();
    if (words.size() > app->remaining_size()) words.erase(std::ranges::find(words, "--"));
    std::ranges::transform(words, words.begin(), unguarded);
    return words;
  }
};

bool is_option(std::string_view word) { return word.size() > 1 && word.starts_with('-'); }

class Judge {
 public:
  Judge(const Node& root, const CLI::App& app, const Words& words)
      : words_(words), dashes_(std::ranges::find(words, "--")), levels_{{&root, &app}} {
    while (!levels_.back().app->get_subcommands().empty()) {
      const CLI::App* below = levels_.back().app->get_subcommands().front();
      levels_.push_back({levels_.back().node->find(below->get_name()), below});
    }
    result_.command = levels_.back().node;
    for (const Level& level : levels_) {
      for (const Argument& argument : level.node->all_arguments()) {
        const bool is_off = argument.flag != nullptr && !*argument.flag;  // As by --all=false.
        if (is_off || level.values(argument).empty()) continue;
        result_.given.insert(argument.names.begin(), argument.names.end());
      }
    }
  }

  Invocation refuse(std::string problem) && {
    result_.problems = {std::move(problem)};
    return std::move(result_);
  }

  Invocation refuse_a_flags_value() && {
    for (const Level& level : levels_) {
      for (const Argument& argument : level.node->arguments) {
        const auto has_value = [&](const std::string& word) {
          return word.starts_with(argument.name() + '=');
        };
        if (!argument.read && std::any_of(words_.begin(), dashes_, has_value)) {
          return std::move(*this).refuse(argument.name() + " takes no value");
        }
      }
    }
    return std::move(*this).refuse("a flag was given a value");
  }

  Invocation decide() && {
    if (!names_a_command() || result_.given.contains("--help")) return std::move(result_);
    refuse_empty_values();
    refuse_the_programs_options();
    if (!result_.problems.empty() || result_.given.contains("--version")) return std::move(result_);
    for (const Level& level : levels_) refuse_strays(level);
    const std::size_t strays = result_.problems.size();
    refuse_what_others_take();
    for (const Argument& argument : result_.command->arguments) read(argument);
    for (const auto& rule : result_.command->rules) {
      if (result_.problems.size() != strays) break;
      if (const Status held = rule(result_.given); !held) add(held.error().message);
    }
    return std::move(result_);
  }

 private:
  void add(std::string problem) { result_.problems.push_back(std::move(problem)); }

  bool names_a_command() {
    for (const Level& level : levels_) {
      const Node& node = *level.node;
      if (node.commands.empty()) continue;
      Words words = level.strays();
      // With no other argument, the "lst" of `hold lst` is hardly a program to run.
      if (node.action) words = result_.given == Given{"COMMAND"} ? program(level) : Words{};
      if (words.empty() || is_option(words.front())) continue;
      result_.command = &node;
      add(unknown_command(*levels_.front().node, node, words.front()));
      return false;
    }
    return true;
  }

  [[nodiscard]] Words program(const Level& level) const {
    const auto& arguments = level.node->arguments;
    const auto found = std::ranges::find(arguments, true, &Argument::follows_dashes);
    return found == arguments.end() || dashes_ != words_.end() ? Words{} : level.values(*found);
  }

  // As `--pool=$POOL` has when POOL is unset. CLI11 would take the next word for the value.
  void refuse_empty_values() {
    for (const Argument& argument : result_.command->arguments) {
      for (const std::string& name : argument.names) {
        if (!argument.read || !name.starts_with("--")) continue;
        if (std::find(words_.begin(), dashes_, name + '=') != dashes_) add(name + " needs a value");
      }
    }
  }

  // Our options may follow a program that has no -- before it, but these are likelier its own.
  void refuse_the_programs_options() {
    const auto& arguments = result_.command->arguments;
    const auto program = std::ranges::find(arguments, true, &Argument::follows_dashes);
    if (program == arguments.end()) return;
    const Words values = levels_.back().values(*program);
    if (values.empty() || words_.end() - dashes_ > std::ssize(values)) return;
    Words doubtful = {"--version", "--"};
    for (const Argument& argument : arguments) {
      if (std::ranges::count(argument.names, "-d") == 0) continue;
      std::ranges::remove_copy(argument.names, std::back_inserter(doubtful), argument.name());
    }
    const auto start = std::find(std::reverse_iterator(dashes_), words_.rend(), values.front());
    const auto end = words_.end() - (words_.back() == "--" ? 1 : 0);
    const auto found = std::find_first_of(start.base(), end, doubtful.begin(), doubtful.end());
    if (found != end) add(fmt::format("put -- before the command, to pass it {}", *found));
  }

  void refuse_strays(const Level& level) {
    bool may_be_its_value = false;
    for (const std::string& word : level.strays()) {
      if (is_option(word)) {
        add(unknown_option(*result_.command, word.substr(0, word.find('='))));
      } else if (!may_be_its_value) {
        add(fmt::format("unexpected argument '{}'", word));
      }
      may_be_its_value = is_option(word);
    }
  }

  // Neither `hold --devices 1 release` nor `hold --size 1G make release` is meant to end every
  // hold.
  void refuse_what_others_take() {
    const Node& command = *result_.command;
    if (!command.has_json && result_.given.contains("--json")) {
      add(fmt::format("`{}` has no --json", command.path));
    }
    for (const Level& level : levels_) {
      const auto is_given = [&](const Argument& own) { return !level.values(own).empty(); };
      if (level.node == &command || std::ranges::none_of(level.node->arguments, is_given)) continue;
      add(fmt::format("`{}` takes none of the options of `{}`; to run a command, put -- before it",
                      command.path, level.node->path));
    }
  }

  void read(const Argument& argument) {
    if (!argument.read) return;
    const Words values = levels_.back().values(argument);
    const auto typed = std::ranges::find_first_of(argument.names, words_);
    const std::string& name = typed == argument.names.end() ? argument.name() : *typed;
    // As `-- $JOB` has when JOB is unset.
    if (values.empty() && argument.follows_dashes && words_.back() == "--") {
      return add("no command follows --");
    }
    if (values.empty() && argument.required) {
      return add(name + " is required" + (argument.follows_dashes ? ", after --" : ""));
    }
    if (values.size() > 1 && !argument.repeats()) return add(name + " is given more than once");
    for (const std::string& value : values) {
      const Status taken = argument.read(value);
      if (!taken) return add(name + ": " + taken.error().message);
    }
  }

  const Words& words_;
  Words::const_iterator dashes_;
  std::vector<Level> levels_;
  Invocation result_;
};

}  // namespace

Invocation parse_command_line(const Node& root, const Words& words) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  describe(root, app);
  try {
    app.parse(guarded(words));
  } catch (const CLI::RequiredError&) {  // NOLINT(bugprone-empty-catch): the judge finds them all.
  } catch (const CLI::ArgumentMismatch&) {
    return Judge(root, app, words).refuse(words.back() + " needs a value");
  } catch (const CLI::ConversionError&) {
    return Judge(root, app, words).refuse_a_flags_value();
  } catch (const CLI::ParseError& error) {
    return Judge(root, app, words).refuse(error.what());
  }
  return Judge(root, app, words).decide();
}

}  // namespace npukit::cli
