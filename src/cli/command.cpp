#include "cli/command.h"

#include <CLI/CLI.hpp>
#include <cerrno>
#include <cstdio>

#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"

namespace npukit::cli {
namespace {

// CLI11 would read "-1" as a huge number, and "010" as 8.
CLI::Validator positive_count() {
  const auto convert = [](std::string& text) -> std::string {
    const auto count = parse_integer<std::uint64_t>(text);
    if (count.value_or(0) == 0) return fmt::format("'{}' is not a whole number above 0", text);
    text = std::to_string(*count);
    return {};
  };
  return {convert, ""};
}

CLI::Validator positive_size() {
  const auto convert = [](std::string& text) -> std::string {
    const auto bytes = parse_size(text);
    if (!bytes) return bytes.error().message;
    if (*bytes == 0) return "the size must be above 0";
    text = std::to_string(*bytes);
    return {};
  };
  return {convert, ""};
}

// CLI11 would take the key "[a,b]" for a list of two. A final NUL, which no argument can have,
// stops that. It also wants the arguments last first.
std::vector<std::string> guarded_arguments(int argc, char** argv) {
  std::vector<std::string> arguments;
  for (int i = argc - 1; i > 0; --i) {
    std::string& argument = arguments.emplace_back(argv[i]);
    if (argument.starts_with('[') && argument.ends_with(']')) argument += '\0';
  }
  return arguments;
}

std::string unguard(std::string argument) {
  if (argument.ends_with('\0')) argument.pop_back();
  return argument;
}

// The flag may also stand before the command's name, if its group takes it.
bool wants_json(const CLI::App* app) {
  for (; app != nullptr; app = app->get_parent()) {
    const CLI::Option* json = app->get_option_no_throw("--json");
    if (json != nullptr && !json->empty()) return true;
  }
  return false;
}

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
    elif [[ " $names " == *" $word "* ]]; then
      at+=" $word"
    fi
  done
  word=${{COMP_WORDS[COMP_CWORD]}}
  [[ $word != -* ]] || names=$flags
  COMPREPLY=($(compgen -W "$names" -- "$word"))
}}
complete -o default -F _npukit npukit
)sh";

// One line of that script's `case` for this command, and one for each below it.
std::string completion_cases(const CLI::App& app, const std::string& path) {
  std::string names;
  std::string below;
  for (const CLI::App* command : app.get_subcommands({})) {
    names += " " + command->get_name();
    below += completion_cases(*command, path + " " + command->get_name());
  }
  std::string flags;
  std::string valued;
  for (const CLI::Option* option : app.get_options()) {
    std::string spellings;
    for (const std::string& name : option->get_snames()) spellings += " -" + name;
    for (const std::string& name : option->get_lnames()) spellings += " --" + name;
    flags += spellings;
    if (option->get_expected_min() > 0) valued += spellings;
  }
  return fmt::format("      '{}') names='{}' flags='{}' valued='{}' ;;\n{}", path, trim(names),
                     trim(flags), trim(valued), below);
}

void declare_completion(CLI::App& app, std::function<Result<ExitStatus>()>& chosen) {
  CLI::App* command = app.add_subcommand("completion", "Print a shell's completion script");
  command->footer("Example:\n  source <(npukit completion bash)");
  const CLI::Option* shell = command->add_option("shell")
                                 ->description("The shell")
                                 ->check(CLI::IsMember({"bash", "zsh"}))
                                 ->required();
  command->final_callback([&app, &chosen, shell] {
    chosen = [&app, shell] {
      if (shell->results().front() == "zsh") {
        fmt::print("(($+functions[compdef])) || {{ autoload -U compinit && compinit; }}\n");
        fmt::print("autoload -U bashcompinit && bashcompinit\n");
      }
      fmt::print(kCompletionScript, completion_cases(app, "npukit"));
      return ExitStatus::Done;
    };
  });
}

}  // namespace

int Command::run_program(int argc, char** argv, void (*declare)(Command)) {
  CLI::App app("The host-side toolkit of an NPU inference node.", "npukit");
  app.set_version_flag("--version", "npukit " NPUKIT_VERSION);
  app.require_subcommand(0, 1);
  std::function<Result<ExitStatus>()> chosen;
  declare(Command(app, chosen));
  declare_completion(app, chosen);
  try {
    app.parse(guarded_arguments(argc, argv));
  } catch (const CLI::ParseError& error) {
    return static_cast<int>(app.exit(error) == 0 ? ExitStatus::Done : ExitStatus::WrongUsage);
  }
  if (!chosen) {
    fmt::print(stderr, "{}", app.help());
    return static_cast<int>(ExitStatus::WrongUsage);
  }

  Result<ExitStatus> status;
  try {
    status = chosen();
  } catch (const std::bad_alloc&) {
    status = fail(ErrorCode::OutOfMemory, "out of memory");
  } catch (const std::exception& error) {
    status = fail(ErrorCode::System, "{}", error.what());
  }
  if (status && std::fflush(stdout) != 0) status = fail_errno(errno, "write to standard output");
  if (!status) fmt::print(stderr, "npukit: {}\n", status.error().message);
  return static_cast<int>(status.value_or(ExitStatus::Failed));
}

Command Command::group(const std::string& name, const std::string& help) const {
  return {*app_->add_subcommand(name, help)->require_subcommand(0, 1), *chosen_};
}

Command Command::command(const std::string& name, const std::string& help,
                         const std::string& example) const {
  return {*app_->add_subcommand(name, help)->footer("Example:\n  " + example), *chosen_};
}

Command& Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
  return *this;
}

Command& Command::text(const std::string& name, std::string& value, const std::string& help,
                       Need need) {
  app_->add_option(name, value, help)->transform(unguard)->required(need == Need::Required);
  return *this;
}

Command& Command::texts(const std::string& name, std::vector<std::string>& values,
                        const std::string& help) {
  app_->add_option(name, values, help)->transform(unguard);
  return *this;
}

Command& Command::count(const std::string& name, std::uint64_t& value, const std::string& help) {
  app_->add_option(name, value, help)->transform(positive_count())->type_name("N");
  return *this;
}

Command& Command::counts(const std::string& name, std::vector<std::uint64_t>& values,
                         const std::string& help, Need need) {
  app_->add_option(name, values, help)
      ->transform(positive_count())
      ->type_name("N")
      ->required(need == Need::Required);
  return *this;
}

Command& Command::size(const std::string& name, std::uint64_t& bytes, const std::string& help,
                       Need need) {
  app_->add_option(name, bytes, help)
      ->transform(positive_size())
      ->type_name("SIZE")
      ->required(need == Need::Required);
  return *this;
}

Command& Command::parsed(const std::string& name, const std::string& placeholder,
                         std::function<Status(const std::string&)> parse, const std::string& help,
                         Need need) {
  const auto read = [name, parse = std::move(parse)](const std::string& text) {
    const Status status = parse(unguard(text));
    if (!status) throw CLI::ValidationError(name, status.error().message);
  };
  app_->add_option_function<std::string>(name, read, help)
      ->type_name(placeholder)
      ->required(need == Need::Required);
  return *this;
}

Command& Command::either(const std::string& first, const std::string& second) {
  CLI::Option* one = app_->get_option(first);
  CLI::Option* other = app_->get_option(second);
  one->excludes(other);
  app_->parse_complete_callback([=] {
    if (one->empty() && other->empty()) throw CLI::RequiredError(first + " or " + second);
  });
  return *this;
}

void Command::runs(Action action) {
  app_->add_flag("--json")->description("Print one JSON object");
  app_->final_callback([chosen = chosen_, app = app_, action = std::move(action)] {
    if (!*chosen) *chosen = [&action, app] { return action(wants_json(app)); };
  });
}

}  // namespace npukit::cli
