// CLI11 gives each word to its argument. It stops at the first fault, so the values are checked
// afterwards, and every fault is told at once.
#include "cli/program/parser.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/program/hints.h"

namespace npukit::cli {
namespace {

// CLI11 would take the key "[a,b]" for a list of two, and "++" for the end of a command. A final
// NUL, which no argument can have, stops that. It also wants the words last first.
Words guarded(Words words) {
  for (std::string& word : words) {
    if (word == "++" || (word.starts_with('[') && word.ends_with(']'))) word += '\0';
  }
  std::ranges::reverse(words);
  return words;
}

Words unguarded(Words words) {
  for (std::string& word : words) std::erase(word, '\0');
  return words;
}

Words strays_of(const Node& node) {
  Words words = unguarded(node.remaining());
  if (words.size() > node.remaining_size()) words.erase(std::ranges::find(words, "--"));
  return words;
}

bool is_option(std::string_view word) { return word.size() > 1 && word.starts_with('-'); }

void add_common_options(Node& node) {
  if (node.has_json) node.add_flag("--json")->description("Print one JSON object");
  node.add_flag("-h,--help")->description("Print this help");
  node.add_flag("--version")->description("Print npukit's version");
  // Once its positionals have a value each, a command would leave what follows -- to its group. So
  // it gets one that takes no value.
  if (node.action) {
    node.validate_positionals()->add_option("NOTHING")->group("")->check(
        [](const std::string&) { return "no"; });
  }
  for (CLI::App* below : node.get_subcommands(std::function<bool(CLI::App*)>())) {
    add_common_options(*static_cast<Node*>(below));
  }
}

class Checker {
 public:
  Checker(const Node& root, const Words& words)
      : words_(words), dashes_(std::ranges::find(words, "--")), levels_{&root} {
    while (!command().get_subcommands().empty()) {
      levels_.push_back(static_cast<const Node*>(command().get_subcommands().front()));
    }
  }

  [[nodiscard]] const Node& command() const { return *levels_.back(); }

  Invocation check() && {
    for (const Node* level : levels_) {
      if (const Words name = misspelt_command(*level); !name.empty() && !is_option(name[0])) {
        return {level, {unknown_command(*levels_.front(), *level, name[0])}};
      }
    }
    if (command().has("--help")) return {&command(), {}};
    check_values_after_equals();
    check_program();
    if (!problems_.empty() || command().has("--version")) return {&command(), problems_};
    for (const Node* level : levels_) check_strays(*level);
    const std::size_t strays = problems_.size();
    check_options_of_groups();
    for (const CLI::Option* option : command().arguments()) read(*option);
    for (const auto& rule : command().rules) {
      if (problems_.size() != strays) break;
      if (const Status held = rule(); !held) add(held.error().message);
    }
    return {&command(), problems_};
  }

 private:
  void add(std::string problem) { problems_.push_back(std::move(problem)); }

  [[nodiscard]] Words misspelt_command(const Node& node) const {
    if (node.commands().empty()) return {};
    if (!node.action) return strays_of(node);
    // With no other argument, the "lst" of `hold lst` is hardly a program to run.
    const bool is_alone = node.program != nullptr && node.program->count() + 1 == words_.size();
    return is_alone ? unguarded(node.program->results()) : Words{};
  }

  // `--pool=$POOL` is empty when POOL is unset, and CLI11 would take the next word for the value.
  void check_values_after_equals() {
    for (const CLI::Option* option : command().arguments()) {
      const bool is_flag = !command().readers.contains(option);
      const auto is_boolean = [](const auto& word) { return word == "true" || word == "false"; };
      if (is_flag && !std::ranges::all_of(option->results(), is_boolean)) {
        add(option->get_name() + " takes no value");
      }
      for (const std::string& name : option->get_lnames()) {
        if (is_flag || std::find(words_.begin(), dashes_, "--" + name + '=') == dashes_) continue;
        add("--" + name + " needs a value");
      }
    }
  }

  // Our options may follow a program that has no -- before it, but these are likelier its own.
  void check_program() {
    if (command().program == nullptr) return;
    const Words values = unguarded(command().program->results());
    if (values.empty() || words_.end() - dashes_ > std::ssize(values)) return;
    Words doubtful = {"--version", "--"};
    if (command().get_option_no_throw("-d")) doubtful.insert(doubtful.end(), {"-d", "--device"});
    const auto start = std::find(std::reverse_iterator(dashes_), words_.rend(), values.front());
    const auto end = words_.end() - (words_.back() == "--" ? 1 : 0);
    const auto found = std::find_first_of(start.base(), end, doubtful.begin(), doubtful.end());
    if (found != end) add(fmt::format("put -- before the command, to pass it {}", *found));
  }

  void check_strays(const Node& level) {
    bool may_be_its_value = false;
    for (const std::string& word : strays_of(level)) {
      if (is_option(word)) {
        add(unknown_option(command(), word.substr(0, word.find('='))));
      } else if (!may_be_its_value) {
        add(fmt::format("unexpected argument '{}'", word));
      }
      may_be_its_value = is_option(word);
    }
  }

  // Neither `hold --devices 1 release` nor `hold --size 1G make release` should end every hold.
  void check_options_of_groups() {
    if (!command().has_json && command().has("--json")) {
      add(fmt::format("`{}` has no --json", command().path));
    }
    const auto is_given = [](const CLI::Option* own) {
      return *own && own->get_name() != "--json";
    };
    for (const Node* level : levels_) {
      if (level == &command() || std::ranges::none_of(level->arguments(), is_given)) continue;
      add(fmt::format("`{}` takes none of the options of `{}`; to run a command, put -- before it",
                      command().path, level->path));
    }
  }

  void read(const CLI::Option& option) {
    const auto reader = command().readers.find(&option);
    if (reader == command().readers.end()) return;
    const Words names = spellings(option);
    const auto typed = std::ranges::find_first_of(names, words_);
    const std::string name = typed == names.end() ? option.get_name() : *typed;
    const bool is_program = &option == command().program;
    // `-- $JOB` looks like this when JOB is unset.
    if (!option && is_program && words_.back() == "--") return add("no command follows --");
    if (!option && option.get_required()) {
      return add(name + " is required" + (is_program ? ", after --" : ""));
    }
    if (option.count() > 1 && !option.get_allow_extra_args()) {
      return add(name + " is given more than once");
    }
    for (const std::string& value : unguarded(option.results())) {
      const Status taken = reader->second(value);
      if (!taken) return add(name + ": " + taken.error().message);
    }
  }

  const Words& words_;
  Words::const_iterator dashes_;
  std::vector<const Node*> levels_;  // It holds the root, and then each command that was named.
  Words problems_;
};

}  // namespace

Invocation parse_command_line(Node& root, const Words& words) {
  add_common_options(root);
  try {
    root.parse(guarded(words));
  } catch (const CLI::RequiredError&) {  // NOLINT(bugprone-empty-catch): Checker finds them all.
  } catch (const CLI::ArgumentMismatch&) {
    return {&Checker(root, words).command(), {words.back() + " needs a value"}};
  } catch (const CLI::ParseError& error) {
    return {&Checker(root, words).command(), {error.what()}};
  }
  return Checker(root, words).check();
}

}  // namespace npukit::cli
