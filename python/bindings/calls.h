// Calling the library from Python: the GIL, and errors as exceptions.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>

#include <exception>
#include <optional>
#include <type_traits>

#include "base/interruption.h"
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

[[noreturn]] void sleep_for_ever();

// For whatever runs Python code or takes the GIL. At exit Python ends a daemon thread there, by
// unwinding its stack, which would run our destructors without the GIL. The thread sleeps instead.
// `action` must own no Python object itself.
template <typename Action>
auto unless_exiting(Action action) {
  try {
    return action();
  } catch (abi::__forced_unwind&) {
    sleep_for_ever();
  }
}

// A function or class that is written in Python.
class PythonFunction {
 public:
  explicit PythonFunction(nb::object function) : function_(std::move(function)) {}
  PythonFunction(const char* module, const char* name)
      : function_(unless_exiting([module] { return nb::module_::import_(module); }).attr(name)) {}

  template <typename... Arguments>
  nb::object operator()(Arguments&&... arguments) const {
    return unless_exiting([&] { return function_(std::forward<Arguments>(arguments)...); });
  }

 private:
  nb::object function_;
};

void retake_gil(PyThreadState* thread);
// Runs Python's signal handlers, for a thread that has let go of the GIL. If it gives true, the
// thread has an exception to raise.
bool check_signals(PyThreadState* thread);

// `action` must return a value, and touch no Python object. Ctrl-C ends its waits.
template <typename Action>
auto without_gil(Action action) {
  std::optional<decltype(action())> result;
  std::exception_ptr failure;
  bool is_interrupted = false;
  PyThreadState* const thread = PyEval_SaveThread();
  try {
    const InterruptScope scope([&] { return is_interrupted = check_signals(thread); });
    result.emplace(action());
  } catch (...) {
    failure = std::current_exception();
  }
  retake_gil(thread);
  if (is_interrupted) throw nb::python_error();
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
