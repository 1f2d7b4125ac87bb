// Making and passing on errors.
#pragma once

#include <fmt/core.h>

#include <optional>
#include <string_view>
#include <utility>

#include "npukit/error.h"

namespace npukit {

using Failure = tl::unexpected<Error>;

// `return fail(ErrorCode::NotFound, "no pool named '{}'", name);` suits any Result.
template <typename... Args>
[[nodiscard]] Failure fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  return Failure(Error{code, fmt::format(format, std::forward<Args>(args)...)});
}

// "cannot ACTION: strerror(error_number)", with the closest ErrorCode.
[[nodiscard]] Failure fail_errno(int error_number, std::string_view action);

template <typename T>
std::optional<Error> error_of(const Result<T>& result) {
  if (result) [[likely]]
    return std::nullopt;
  return result.error();
}

}  // namespace npukit

// Returns the error of a failed Result from the calling function. The expression may refer into a
// temporary, as `batch().front()` does.
#define NPUKIT_TRY(expression)                                \
  do {                                                        \
    if (auto npukit_error = ::npukit::error_of(expression)) { \
      return ::npukit::Failure(std::move(*npukit_error));     \
    }                                                         \
  } while (false)

// The same, and otherwise moves the value out: NPUKIT_ASSIGN(const auto size, parse_size(text));
#define NPUKIT_ASSIGN(target, expression) \
  NPUKIT_ASSIGN_VIA(NPUKIT_JOIN(npukit_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are declarations.
#define NPUKIT_ASSIGN_VIA(result, target, expression)               \
  auto result = (expression);                                       \
  if (!result) return ::npukit::Failure(std::move(result.error())); \
  target = std::move(*result)
// NOLINTEND(bugprone-macro-parentheses)
#define NPUKIT_JOIN(a, b) NPUKIT_JOIN_EXPANDED(a, b)
#define NPUKIT_JOIN_EXPANDED(a, b) a##b
