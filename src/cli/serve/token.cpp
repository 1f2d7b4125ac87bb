// `npukit token`: the bearer token of the guarded HTTP routes.
#include "cli/output.h"
#include "cli/parts.h"
#include "store/core/transport/secret.h"
#include "store/core/transport/user_secret.h"

namespace npukit::cli {
namespace {

struct TokenArguments {
  std::string secret_file;
};

Result<ExitStatus> print_token(const TokenArguments& arguments, bool json) {
  NPUKIT_ASSIGN(std::string secret, store::find_secret({}, arguments.secret_file));
  if (secret.empty()) {
    NPUKIT_ASSIGN(secret, store::user_secret());
  }
  NPUKIT_ASSIGN(const std::string token, store::derive_http_token(secret));
  json ? print_json({{"token", token}}) : fmt::print("{}\n", token);
  return ExitStatus::Done;
}

}  // namespace

void declare_token(Command program) {
  const auto arguments = std::make_shared<TokenArguments>();
  program
      .command("token", "Print the bearer token of the HTTP routes that list and remove keys",
               "npukit token --secret-file secret")
      .text("--secret-file FILE", arguments->secret_file,
            "The server's secret (default: $NPUKIT_SECRET_FILE, else $NPUKIT_SECRET, else the one "
            "made for this user)")
      .runs(with(arguments, print_token));
}

}  // namespace npukit::cli
