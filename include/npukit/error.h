// How npukit reports failure: every call that can fail returns a Result.
#pragma once

#include <string>
#include <tl/expected.hpp>

namespace npukit {

enum class ErrorCode {
  InvalidArgument,   // The call itself is wrong; repeating it cannot help.
  NotFound,          // No such key, pool or file.
  AlreadyExists,     // The pool to create is there.
  SizeMismatch,      // The buffers do not add up to the stored value.
  NoSpace,           // The pool cannot make room for the value.
  OutOfMemory,       // The host, its cgroup or the device is short of memory.
  Busy,              // The pool has clients.
  Timeout,           // Another process did not let go in time.
  PermissionDenied,  // The pool or file belongs to someone else.
  Incompatible,      // Another format version, or another IPC namespace.
  Corrupt,           // Stored state is damaged.
  Closed,            // The store was closed, or its pool destroyed.
  Unsupported,       // The runtime or the kernel lacks the feature.
  Device,            // An accelerator runtime failed to load, or one of its calls failed.
  System,            // Any other failed system call.
  Unreachable,       // Another host, or the directory, did not answer or turned us away.
};

struct Error {
  ErrorCode code = ErrorCode::System;
  std::string message;  // One sentence that names the cause, fit to show to a user.
};

template <typename T>
using Result = tl::expected<T, Error>;
using Status = Result<void>;

}  // namespace npukit
