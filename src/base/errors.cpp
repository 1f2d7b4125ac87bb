#include "base/errors.h"

#include <cerrno>
#include <system_error>

namespace npukit {
namespace {

ErrorCode code_for(int error_number) {
  switch (error_number) {
    case ENOENT:
      return ErrorCode::NotFound;
    case EEXIST:
      return ErrorCode::AlreadyExists;
    case EACCES:
    case EPERM:
      return ErrorCode::PermissionDenied;
    case ENOMEM:
      return ErrorCode::OutOfMemory;
    default:
      return ErrorCode::System;
  }
}

}  // namespace

Failure fail_errno(int error_number, std::string_view action) {
  return fail(code_for(error_number), "cannot {}: {}", action,
              std::generic_category().message(error_number));
}

}  // namespace npukit
