// `npukit completion`: a script that holds the whole tree, so that a key press runs nothing.
#include "base/text.h"
#include "cli/program/help.h"

namespace npukit::cli {
namespace {

// It follows the words before the cursor down the tree. Where it offers nothing, as for an option's
// value, the shell offers file names.
constexpr const char* kCompletionScript = R"sh(_npukit() {{
  local at=npukit names flags valued word i
  for ((i = 1; ; i++)); do
    case $at in
{}    esac
    ((i < COMP_CWORD)) || break
    word=${{COMP_WORDS[i]}}
    if [[ $word == -- ]]; then
      return 0
    elif [[ " $valued " == *" $word "* ]]; then
      [[ ${{COMP_WORDS[i + 1]}} != = ]] || ((++i))
      ((++i < COMP_CWORD)) || return 0
    elif [[ $word != help && " $names " == *" $word "* ]]; then
      at+=" $word"
    fi
  done
  word=${{COMP_WORDS[COMP_CWORD]}}
  [[ $word != -* ]] || names=$flags
  COMPREPLY=($(compgen -W "$names" -- "$word"))
}}
complete -o default -F _npukit npukit
)sh";

constexpr const char* kBashCompletionInZsh =
    "(($+functions[compdef])) || { autoload -U compinit && compinit; }\n"
    "autoload -U bashcompinit && bashcompinit\n";

// One line of that script's `case` for this command, and one for each below it.
std::string completion_cases(const Node& node) {
  std::string names;
  std::string below;
  for (const Node& command : node.commands) {
    names += " " + command.name;
    below += completion_cases(command);
  }
  std::string flags;
  std::string valued;
  for (const Argument& argument : node.all_arguments()) {
    if (argument.is_positional()) continue;
    for (const std::string& name : argument.names) {
      flags += " " + name;
      if (argument.read) valued += " " + name;
    }
  }
  return fmt::format("      '{}') names='{}' flags='{}' valued='{}' ;;\n{}", node.path, trim(names),
                     trim(flags), trim(valued), below);
}

Result<const char*> preamble_for(std::string_view shell) {
  if (shell == "bash") return "";
  if (shell == "zsh") return kBashCompletionInZsh;
  return fail(ErrorCode::InvalidArgument, "'{}' is not bash or zsh", shell);
}

}  // namespace

void declare_completion(Node& root) {
  const auto preamble = std::make_shared<std::string>();
  Command(root)
      .command("completion", "Print a shell's completion script",
               "source <(npukit completion bash)")
      .parsed("SHELL", into(*preamble, preamble_for), "bash or zsh", Need::Required)
      .has_no_json()
      .runs([&root, preamble](bool) {
        fmt::print("{}", *preamble);
        fmt::print(kCompletionScript, completion_cases(root));
        return ExitStatus::Done;
      });
}

}  // namespace npukit::cli
