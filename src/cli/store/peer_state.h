// What a failure to connect says about another host, for `doctor` and `store hosts`.
#pragma once

#include <string_view>

#include "base/errors.h"

namespace npukit::cli {

struct PeerState {
  const char* name;  // For programs.
  const char* problem = nullptr;
  const char* remedy = nullptr;

  bool operator<(const PeerState& other) const { return std::string_view(name) < other.name; }
};

inline PeerState state_after(const Error& failure) {
  switch (failure.code) {
    case ErrorCode::PermissionDenied:
      return {"refused", "another secret or other TLS files",
              "Give every host the same secret and TLS settings."};
    case ErrorCode::Incompatible:
      return {"other_version", "another version of npukit", "Upgrade all hosts together."};
    case ErrorCode::Busy:
      return {"full", "too many connections", "Raise that agent's limit on open files."};
    case ErrorCode::System:
      return {"not_tried", "this process could not try to connect",
              "Check that it can read the agent's TLS files, and its limit on open files."};
    default:
      return {"unreachable", "no answer at the advertised address",
              "Run `npukit doctor` there. `npukit store hosts` gives the names of the ranks."};
  }
}

}  // namespace npukit::cli
