// Declaring commands and their arguments. Only command.cpp includes CLI11, which is slow to
// compile.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "npukit/error.h"

namespace CLI {
class App;
}

namespace npukit::cli {

// A command that runs another program passes on any status, by a cast.
enum class ExitStatus { Done = 0, Failed = 1, WrongUsage = 2, CheckFailed = 3 };

enum class Need { Optional, Required };

// A handle on one command. A name without dashes is a positional argument. The variables must live
// as long as the action does.
class Command {
 public:
  using Action = std::function<Result<ExitStatus>(bool json)>;

  // Declares the commands, parses the arguments, runs the one named and gives the exit status.
  static int run_program(int argc, char** argv, void (*declare)(Command));

  [[nodiscard]] Command group(const std::string& name, const std::string& help) const;
  [[nodiscard]] Command command(const std::string& name, const std::string& help,
                                const std::string& example) const;

  Command& flag(const std::string& name, bool& value, const std::string& help);
  Command& text(const std::string& name, std::string& value, const std::string& help,
                Need need = Need::Optional);
  Command& texts(const std::string& name, std::vector<std::string>& values,
                 const std::string& help);
  // Counts and sizes are above 0.
  Command& count(const std::string& name, std::uint64_t& value, const std::string& help);
  Command& counts(const std::string& name, std::vector<std::uint64_t>& values,
                  const std::string& help, Need need = Need::Optional);
  Command& size(const std::string& name, std::uint64_t& bytes, const std::string& help,
                Need need = Need::Optional);
  // An option whose text `parse` reads. If that fails, it is wrong usage.
  Command& parsed(const std::string& name, const std::string& placeholder,
                  std::function<Status(const std::string&)> parse, const std::string& help,
                  Need need = Need::Optional);
  // Exactly one of two options, both declared already, must be given.
  Command& either(const std::string& first, const std::string& second);

  // Also adds --json. A group's action runs only if none of its commands was named.
  void runs(Action action);

 private:
  Command(CLI::App& app, std::function<Result<ExitStatus>()>& chosen)
      : app_(&app), chosen_(&chosen) {}

  CLI::App* app_;
  std::function<Result<ExitStatus>()>* chosen_;
};

// An action that calls run(arguments, json), and keeps the arguments alive.
template <typename Arguments>
Command::Action with(std::shared_ptr<Arguments> arguments,
                     Result<ExitStatus> (*run)(const Arguments&, bool)) {
  return [arguments = std::move(arguments), run](bool json) { return run(*arguments, json); };
}

}  // namespace npukit::cli
