#include "calls.h"

#include <unistd.h>

namespace npukit::python {
namespace {

const char* exception_name(ErrorCode code) {
  switch (code) {
    case ErrorCode::InvalidArgument:
      return "InvalidArgumentError";
    case ErrorCode::NotFound:
      return "NotFoundError";
    case ErrorCode::AlreadyExists:
      return "AlreadyExistsError";
    case ErrorCode::SizeMismatch:
      return "SizeMismatchError";
    case ErrorCode::NoSpace:
      return "NoSpaceError";
    case ErrorCode::OutOfMemory:
      return "OutOfMemoryError";
    case ErrorCode::Busy:
      return "BusyError";
    case ErrorCode::Timeout:
      return "TimedOutError";
    case ErrorCode::PermissionDenied:
      return "PermissionDeniedError";
    case ErrorCode::Incompatible:
      return "IncompatibleError";
    case ErrorCode::Corrupt:
      return "CorruptError";
    case ErrorCode::Closed:
      return "ClosedError";
    case ErrorCode::Unsupported:
      return "UnsupportedError";
    case ErrorCode::Device:
      return "DeviceError";
    case ErrorCode::Unreachable:
      return "UnreachableError";
    case ErrorCode::System:
      break;
  }
  return "Error";
}

// Only the main thread gets signals, and the program then waits for the others before it ends.
bool program_was_interrupted() {
  const bool is_interactive = PySys_GetObject("ps1") != nullptr;
  return !is_interactive && PySys_GetObject("last_type") == PyExc_KeyboardInterrupt;
}

}  // namespace

nb::object make_exception(const Error& error) {
  const auto message = nb::steal(PyUnicode_DecodeUTF8(
      error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "backslashreplace"));
  return PythonFunction("npukit.errors", exception_name(error.code))(message);
}

void raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void sleep_for_ever() {
  for (;;) pause();
}

void retake_gil(PyThreadState* thread) {
  unless_exiting([thread] { PyEval_RestoreThread(thread); });
}

bool check_signals(PyThreadState* thread) {
  // At exit the GIL never comes back, so the call must end now to let go of its store.
  if (Py_IsInitialized() == 0) return true;
  retake_gil(thread);
  if (PyErr_CheckSignals() == 0 && program_was_interrupted()) {
    PyErr_SetNone(PyExc_KeyboardInterrupt);
  }
  const bool has_exception = PyErr_Occurred() != nullptr;
  PyEval_SaveThread();
  return has_exception;
}

}  // namespace npukit::python
