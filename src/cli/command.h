// Declaring commands and their arguments, in the conventions of docs/commands.md.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.h"

namespace npukit::cli {

// A command that runs another program passes on any status, by a cast.
enum class ExitStatus {
  Done = 0,
  Failed = 1,
  WrongUsage = 2,
  CheckFailed = 3,
  CannotRun = 126,  // These two are as a shell gives them.
  NoSuchProgram = 127,
};

enum class Need { Optional, Required };

struct Node;

// A handle on one command, which gets --json, --help and --version unasked. An argument is declared
// as help shows it: "--disk DIR", "-s,--slices N", or "KEY" for a positional one. A final "..."
// takes several values. The variables must live as long as the action does.
class Command {
 public:
  using Action = std::function<Result<ExitStatus>(bool json)>;
  // Is given each value. Its failure is wrong usage, and so is a rule's.
  using Reader = std::function<Status(const std::string&)>;

  explicit Command(Node& node) : node_(&node) {}

  // Adds a command below this one. Each line of `examples` is one.
  [[nodiscard]] Command command(const std::string& name, const std::string& help,
                                const std::string& examples) const;

  Command& flag(std::string_view name, bool& value, const std::string& help);
  Command& parsed(std::string_view form, Reader read, const std::string& help,
                  Need need = Need::Optional);
  Command& text(std::string_view form, std::string& value, const std::string& help,
                Need need = Need::Optional);
  Command& texts(std::string_view form, std::vector<std::string>& values, const std::string& help,
                 Need need = Need::Optional);

  // These add their own placeholder, and take only values above 0.
  Command& count(const std::string& name, std::uint64_t& value, const std::string& help,
                 std::uint64_t most = UINT64_MAX);
  Command& counts(const std::string& name, std::vector<std::uint64_t>& values,
                  const std::string& help, Need need = Need::Optional);
  Command& size(const std::string& name, std::uint64_t& bytes, const std::string& help,
                Need need = Need::Optional);
  Command& time(const std::string& name, std::chrono::milliseconds& value, const std::string& help);

  // The values that a shell completes for the argument before, with spaces between them.
  Command& offers(std::string_view words);

  // These are spelled alike in every command.
  Command& limit(std::uint64_t& rows, const std::string& help);
  Command& encoding(std::string& name);
  Command& devices(Reader read_list, const std::string& help);
  Command& program(std::vector<std::string>& words, const std::string& help, Need need);
  // A file for write_output().
  Command& output(std::string& path, const std::string& by_default);
  Command& force(bool& replace);
  // For a command that was released replacing its output unasked.
  Command& implied_force();

  // A condition on the values, tested once all have been read.
  Command& rule(std::function<Status()> holds);
  Command& not_both(const std::string& first, const std::string& second);
  Command& either(const std::string& first, const std::string& second);
  // For an option of the command's neighbours that would mislead here. Help does not show it.
  Command& refuses(const std::string& name, const std::string& why);
  // Makes the action's InvalidArgument wrong usage too. It does not suit a command that gets that
  // code for a file's content.
  Command& blames_arguments();
  Command& has_no_json();

  // It is not run if a command below this one was named.
  void runs(Action action);

 private:
  Node* node_;
};

// An action that calls run(arguments, json), and keeps the arguments alive.
template <typename Arguments>
Command::Action with(std::shared_ptr<Arguments> arguments,
                     Result<ExitStatus> (*run)(const Arguments&, bool)) {
  return [arguments = std::move(arguments), run](bool json) { return run(*arguments, json); };
}

// `parse` takes the text, and returns a Result.
template <typename Target, typename Parse>
Command::Reader into(Target& target, Parse parse) {
  return [&target, parse](const std::string& text) -> Status {
    NPUKIT_ASSIGN(target, parse(text));
    return {};
  };
}

// For a rule. A script gives an empty value where its variable is unset.
Status refuse_empty(std::string_view name, std::string_view value);

// Reads "5" or "2.5%".
Result<double> parse_percent(std::string_view text);

// Prints why a program could not be started, and gives a shell's status for that.
ExitStatus report_not_started(const Error& error);

}  // namespace npukit::cli
