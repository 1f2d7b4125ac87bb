// What npukit.directory and the MemCache interface need to know of the secret in force.
#include <nanobind/stl/string.h>

#include "base/errors.h"
#include "module.h"
#include "store/core/transport/secret.h"
#include "store/core/transport/user_secret.h"

namespace npukit::python {
namespace {

Result<std::string> password_from_secret(bool on_loopback, bool insecure) {
  NPUKIT_ASSIGN(const std::string secret, store::find_secret());
  if (!secret.empty()) return store::derive_directory_password(secret);
  if (!on_loopback || insecure) return "";
  return store::user_secret().and_then(store::derive_directory_password);
}

}  // namespace

void bind_secrets(nb::module_& module) {
  module.attr("HOW_TO_SHARE") = std::string(store::kHowToShare);
  module.def("has_secret", [] { return !unwrap(store::find_secret()).empty(); });
  module.def("is_insecure", [] { return store::is_insecure(); });
  module.def(
      "directory_password",
      [](bool on_loopback, bool insecure) {
        return unwrap(password_from_secret(on_loopback, insecure));
      },
      nb::arg("on_loopback"), nb::arg("insecure"));
}

}  // namespace npukit::python
