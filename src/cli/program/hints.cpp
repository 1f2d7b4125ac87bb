#include "cli/program/hints.h"

#include <fmt/format.h>

#include <algorithm>

namespace npukit::cli {
namespace {

// The fewest letters to add, drop, change or swap with a neighbour.
std::size_t slips_between(std::string_view a, std::string_view b) {
  std::vector slips(a.size() + 1, std::vector<std::size_t>(b.size() + 1));
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      std::size_t& least = slips[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least = std::min({slips[i - 1][j] + 1, slips[i][j - 1] + 1,
                        slips[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        least = std::min(least, slips[i - 2][j - 2] + 1);
      }
    }
  }
  return slips.back().back();
}

// As "ls" and "li" do "list".
bool abbreviates(std::string_view word, std::string_view name) {
  if (word.front() != name.front()) return false;
  for (const char letter : name) {
    if (word.starts_with(letter)) word.remove_prefix(1);
  }
  return word.empty();
}

bool resembles(std::string_view word, std::string_view name) {
  for (std::string_view* text : {&word, &name}) {
    text->remove_prefix(std::min(text->find_first_not_of('-'), text->size()));
  }
  if (word.size() < 2 || name.size() < 2 || word.size() > 2 * name.size()) return false;
  return abbreviates(word, name) || slips_between(word, name) <= (name.size() < 7 ? 1U : 2U);
}

void find_everywhere(const Node& node, const std::string& name, std::vector<std::string>& paths) {
  for (const Node* command : node.commands()) {
    if (command->get_name() == name) paths.push_back(command->path);
    find_everywhere(*command, name, paths);
  }
}

std::string suggesting(const std::vector<std::string>& guesses) {
  return guesses.empty() ? "" : fmt::format("; did you mean `{}`?", fmt::join(guesses, "` or `"));
}

}  // namespace

std::string unknown_command(const Node& root, const Node& group, const std::string& word) {
  std::vector<std::string> guesses;
  for (const Node* command : group.commands()) {
    if (resembles(word, command->get_name())) guesses.push_back(command->path);
  }
  if (guesses.empty()) find_everywhere(root, word, guesses);
  return fmt::format("unknown command '{}'{}", word, suggesting(guesses));
}

std::string unknown_option(const Node& command, const std::string& word) {
  std::vector<std::string> guesses;
  for (const CLI::Option* argument : command.arguments()) {
    const Words names = spellings(*argument);
    if (std::ranges::count(names, word) != 0) {
      return fmt::format("{} must come after `{}`, and before any --", word, command.path);
    }
    const auto like =
        std::ranges::find_if(names, [&](const std::string& name) { return resembles(word, name); });
    if (like != names.end()) guesses.push_back(*like);
  }
  return fmt::format("unknown option '{}'{}", word, suggesting(guesses));
}

}  // namespace npukit::cli
