// Paths from Python, where None is the empty one.
#pragma once

#include <string>

#include "calls.h"
#include "npukit/cluster.h"

namespace npukit::python {

inline std::string path_from(nb::handle path) {
  if (path.is_none()) return {};
  const auto bytes = nb::cast<nb::bytes>(PythonFunction("os", "fsencode")(path));
  return {bytes.c_str(), bytes.size()};
}

inline TlsFiles tls_from(nb::handle tls) {
  if (tls.is_none()) return {};
  const auto file = [&](const char* name) { return path_from(tls.attr(name)); };
  return {file("authority"), file("certificate"), file("key"), file("key_password"),
          file("revocations")};
}

}  // namespace npukit::python
