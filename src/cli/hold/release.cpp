#include <unistd.h>

#include <algorithm>

#include "base/errors.h"
#include "cli/hold/commands.h"
#include "cli/output.h"
#include "npukit/hold.h"

namespace npukit::cli::hold_commands {
namespace {

struct ReleaseArguments {
  std::vector<std::string> holds;
};

// Nothing is chosen unless every name is good.
Result<std::vector<std::string>> choose(const std::vector<std::string>& names) {
  NPUKIT_ASSIGN(const auto holds, list_holds());
  std::vector<std::string> ids;
  for (const HoldListing& hold : holds) {
    if (names.empty() && hold.uid == geteuid()) ids.push_back(hold.id);
  }
  for (const std::string& name : names) {
    const auto named = [&](const HoldListing& hold) {
      return hold.id == name || std::to_string(hold.pid) == name;
    };
    const auto matches = std::ranges::count_if(holds, named);
    if (matches == 0) return fail(ErrorCode::NotFound, "there is no hold '{}'", printable(name));
    if (matches > 1) {
      return fail(ErrorCode::InvalidArgument, "{} holds have the pid {}: give their ids", matches,
                  name);
    }
    const std::string& id = std::ranges::find_if(holds, named)->id;
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  return ids;
}

Result<ExitStatus> run_release(const ReleaseArguments& arguments, bool json) {
  NPUKIT_ASSIGN(const auto ids, choose(arguments.holds));
  // All are asked first, so that they release side by side.
  for (const std::string& id : ids) (void)release_hold(id, {});
  std::vector<std::string> released;
  for (const std::string& id : ids) {
    const Status outcome = release_hold(id);
    if (outcome || outcome.error().code == ErrorCode::NotFound) {
      released.push_back(id);
      if (!json) fmt::print("Released {}.\n", id);
    } else {
      print_error(outcome.error().message);
    }
  }
  if (json) print_json({{"released", released}});
  if (!json && ids.empty()) fmt::print("You have no holds.\n");
  return released.size() == ids.size() ? ExitStatus::Done : ExitStatus::Failed;
}

}  // namespace

void add_release(Command hold) {
  const auto arguments = std::make_shared<ReleaseArguments>();
  hold.command("release", "End your own holds", "npukit hold release c41f09ab")
      .texts("HOLD...", arguments->holds, "Ids or pids from `hold list` (default: all of yours)")
      .runs(with(arguments, run_release));
}

}  // namespace npukit::cli::hold_commands
