// Calling the library from Python: the GIL, and errors as exceptions.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <optional>
#include <type_traits>

#include "npukit/error.h"

namespace npukit::python {

namespace nb = nanobind;

// The instance of the matching class in npukit.errors.
nb::object make_exception(const Error& error);
[[noreturn]] void raise(nb::handle exception);

template <typename T>
T unwrap(Result<T> result) {
  if (!result) raise(make_exception(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Never returns if the interpreter is shutting down.
void retake_gil(PyThreadState* thread);

// `action` must return a value, and touch no Python object.
template <typename Action>
auto without_gil(Action action) {
  std::optional<decltype(action())> result;
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    result.emplace(action());
  } catch (...) {
    failure = std::current_exception();
  }
  retake_gil(thread);
  if (failure) std::rethrow_exception(failure);
  return std::move(*result);
}

// A list of convert(element) for each element.
template <typename Range, typename Convert>
nb::list to_list(const Range& range, Convert convert) {
  auto list = nb::steal<nb::list>(PyList_New(static_cast<Py_ssize_t>(range.size())));
  if (!list.is_valid()) throw nb::python_error();
  Py_ssize_t at = 0;
  for (const auto& element : range) {
    PyList_SET_ITEM(list.ptr(), at++, nb::cast(convert(element)).release().ptr());
  }
  return list;
}

}  // namespace npukit::python
