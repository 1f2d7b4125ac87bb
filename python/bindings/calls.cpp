#include "calls.h"

#include <cxxabi.h>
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

}  // namespace

nb::object make_exception(const Error& error) {
  const auto message = nb::steal(PyUnicode_DecodeUTF8(
      error.message.data(), static_cast<Py_ssize_t>(error.message.size()), "backslashreplace"));
  return nb::module_::import_("npukit.errors").attr(exception_name(error.code))(message);
}

void raise(nb::handle exception) {
  PyErr_SetObject(exception.type().ptr(), exception.ptr());
  throw nb::python_error();
}

void retake_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (abi::__forced_unwind&) {
    // Python ends a daemon thread here at exit. Unwinding on would run destructors without the GIL.
    for (;;) pause();
  }
}

}  // namespace npukit::python
