// npukit._profile: the plain calls under npukit.profile.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/log.h"
#include "calls.h"
#include "npukit/profile.h"
#include "profile/record/api.h"

namespace npukit::python {
namespace {

using namespace profile;
using Path = std::filesystem::path;
using std::chrono::milliseconds;

struct OpenRange {
  Range range;
};

Session open_session(Path path, std::vector<std::uint32_t> devices, std::uint64_t collect,
                     std::uint32_t metrics, std::uint64_t start_step, std::uint64_t steps,
                     bool store_spans, std::int64_t timeout_ms) {
  const SessionOptions options{.path = std::move(path),
                               .devices = std::move(devices),
                               .collect = collect,
                               .metrics = static_cast<Metrics>(metrics),
                               .start_step = start_step,
                               .steps = steps,
                               .store_spans = store_spans,
                               .export_timeout = milliseconds(timeout_ms)};
  return unwrap(without_gil([&] { return Session::open(options); }));
}

template <auto Method, typename Object>
void unlocked(Object& object) {
  unwrap(without_gil([&] { return (object.*Method)(); }));
}

// An export can take half an hour, so Python's signal handlers run meanwhile, and can end it.
template <typename Export>
void interruptibly(Export run) {
  PyThreadState* const thread = PyThreadState_Get();
  const Interrupted handler_raised = [thread] {
    retake_gil(thread);
    const bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    return raised;
  };
  const Status exported = without_gil([&] { return run(handler_raised); });
  if (PyErr_Occurred() != nullptr) {
    write_log(LogLevel::Warning, exported.error().message);
    throw nb::python_error();
  }
  unwrap(exported);
}

void finish(Session& session) {
  interruptibly([&](const Interrupted& interrupted) { return session.finish(interrupted); });
}

void report(Session& session, std::string_view name, std::uint32_t type, std::uint32_t block_dim) {
  unwrap(
      without_gil([&] { return session.report({name, static_cast<TaskType>(type), block_dim}); }));
}

OpenRange begin_range(Session& session, std::string_view name) {
  return {unwrap(without_gil([&] { return session.range(name); }))};
}

nb::dict error_names() {
  nb::dict names;
  for (const auto& [code, name] : code_names()) names[nb::int_(code)] = name;
  return names;
}

}  // namespace
}  // namespace npukit::python

NB_MODULE(_profile, module) {
  using namespace npukit::python;
  nb::set_leak_warnings(false);
  nb::class_<OpenRange>(module, "Range").def("end", [](OpenRange& open) { open.range.reset(); });
  nb::class_<Session>(module, "Session")
      .def("step", unlocked<&Session::step, Session>)
      .def("stop", unlocked<&Session::stop, Session>)
      .def("finish", finish)
      .def("recording", &Session::recording)
      .def("report", report)
      .def("range", begin_range);
  nb::class_<SpanTrace>(module, "SpanTrace").def("finish", unlocked<&SpanTrace::finish, SpanTrace>);
  module.def("open_session", open_session);
  module.def("start_span_trace", [](const Path& file) { return unwrap(SpanTrace::start(file)); });
  module.def("export_profile", [](const Path& folder, std::int64_t timeout_ms) {
    interruptibly([&](const Interrupted& interrupted) {
      return export_profile(folder, milliseconds(timeout_ms), interrupted);
    });
  });
  module.def("error_names", error_names);
}
