// Batch calls of npukit.Store: their results, and running them later.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <vector>

#include "calls.h"
#include "store/core/key.h"

namespace npukit::python {

using store::is_miss;

// True, or False for a miss.
inline bool hit(const Status& status) {
  if (!is_miss(status)) unwrap(status);
  return status.has_value();
}

// A list of convert(result). If any item failed, its exception takes its place, and the first of
// them is raised with the list as its `results`.
template <typename T, typename Convert>
nb::list batch_results(const std::vector<Result<T>>& results, Convert convert) {
  nb::object first_failure;
  nb::list list = to_list(results, [&](const Result<T>& result) {
    if (result || is_miss(result)) return nb::cast(convert(result));
    nb::object failure = make_exception(result.error());
    if (!first_failure.is_valid()) first_failure = make_exception(result.error());
    return failure;
  });
  if (!first_failure.is_valid()) return list;
  first_failure.attr("results") = list;
  raise(first_failure);
}

[[noreturn]] inline void reject(std::string message) {
  raise(make_exception({ErrorCode::InvalidArgument, std::move(message)}));
}

inline void require_one_each(std::size_t keys, std::size_t count, const char* what) {
  if (keys != count) reject(fmt::format("got {} keys but {} {}", keys, count, what));
}

// A call whose arguments have been read and are held, so that any thread can make it.
struct Job {
  std::function<nb::object()> run;
};

template <typename... Arguments>
auto at_once(Job (*make)(Arguments...)) {
  return
      [make](Arguments... arguments) { return make(std::forward<Arguments>(arguments)...).run(); };
}

template <typename... Arguments>
auto in_background(const char* lane, Job (*make)(Arguments...)) {
  return [lane, make](Arguments... arguments) {
    const nb::object job = nb::cast(make(std::forward<Arguments>(arguments)...));
    return PythonFunction("npukit.futures", "submit")(lane, job);
  };
}

}  // namespace npukit::python
