#include "npukit/namespace.h"

#include <algorithm>

#include "base/errors.h"

namespace npukit {

Status check_namespace_name(std::string_view name) {
  if (name.empty()) {
    return fail(ErrorCode::InvalidArgument, "the namespace's name is empty");
  }
  const auto is_allowed = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
           std::string_view("._-/:@+").find(c) != std::string_view::npos;
  };
  if (name.size() > kMaxNamespaceNameBytes) {
    return fail(ErrorCode::InvalidArgument,
                "a namespace's name has at most {} bytes, and this one has {}",
                kMaxNamespaceNameBytes, name.size());
  }
  if (name.starts_with('-') || !std::ranges::all_of(name, is_allowed)) {
    return fail(ErrorCode::InvalidArgument,
                "'{}' cannot name a namespace: use letters, digits and . _ - / : @ +, and do not "
                "begin with -",
                name);
  }
  return {};
}

const char* to_string(KeyState state) {
  constexpr std::array<const char*, kKeyStates> kNames = {"stored",  "evicted",     "expired",
                                                          "removed", "unreachable", "unknown"};
  return kNames.at(static_cast<std::size_t>(state));
}

}  // namespace npukit
