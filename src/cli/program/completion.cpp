// `npukit completion`: a script that holds the whole tree, so that a key press runs nothing.
#include "base/text.h"
#include "cli/program/help.h"

namespace npukit::cli {
namespace {

// It follows the words before the cursor down the tree, which ends at a command's own option. Where
// it offers nothing, the shell offers file names. `offers` holds ",OPTION=VALUE VALUE" for each
// option with known values, and ",=VALUE VALUE" for a positional argument.
constexpr const char* kCompletionScript = R"sh(_npukit() {{
  local at=npukit names flags valued offers option= prefix= arrived= word i
  for ((i = 1; ; i++)); do
    case $at in
{}    esac
    [[ -z $arrived ]] || names=
    ((i < COMP_CWORD)) || break
    word=${{COMP_WORDS[i]}}
    [[ $word != -* || $word == --json ]] || arrived=yes
    if [[ $word == -- ]]; then
      return 0
    elif [[ " $valued " == *" $word "* ]]; then
      [[ ${{COMP_WORDS[i + 1]}} != = ]] || ((++i))
      ((++i < COMP_CWORD)) || {{ option=$word names=; break; }}
    elif [[ $word != help && " $names " == *" $word "* ]]; then
      at+=" $word"
    fi
  done
  word=${{COMP_WORDS[COMP_CWORD]}}
  [[ $word != = ]] || word=
  if [[ -z $option && $word == --*=* ]]; then  # zsh does not split the word there.
    option=${{word%%=*}} names= word=${{word#*=}}
    prefix=$option=
  fi
  if [[ -z $option && $word == -* ]]; then
    names=$flags
  elif [[ $offers == *",$option="* ]]; then
    offers=${{offers#*",$option="}}
    names=${{offers%%,*}}
  fi
  if [[ $prefix && -z $names ]]; then
    names=$(ls -d -- "$word"* 2>/dev/null)
  else
    names=$(compgen -W "$names" -- "$word")
  fi
  COMPREPLY=()
  while read -r word; do
    [[ -z $word ]] || COMPREPLY+=("$prefix$word")
  done <<<"$names"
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
  for (const Node* command : node.commands()) {
    names += " " + command->get_name();
    below += completion_cases(*command);
  }
  std::string flags;
  std::string valued;
  std::string offers;
  for (const CLI::Option* argument : node.arguments()) {
    const auto offer = node.offers.find(argument);
    for (const std::string& name : argument->get_positional() ? Words{""} : spellings(*argument)) {
      if (offer != node.offers.end()) offers += fmt::format(",{}={}", name, offer->second);
      if (name.empty()) continue;
      flags += " " + name;
      if (node.readers.contains(argument)) valued += " " + name;
    }
  }
  return fmt::format("      '{}') names='{}' flags='{}' valued='{}' offers='{}' ;;\n{}", node.path,
                     trim(names), trim(flags), trim(valued), offers, below);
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
      .offers("bash zsh")
      .has_no_json()
      .runs([&root, preamble](bool) {
        fmt::print("{}", *preamble);
        fmt::print(kCompletionScript, completion_cases(root));
        return ExitStatus::Done;
      });
}

}  // namespace npukit::cli
