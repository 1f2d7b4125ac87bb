// The calls under npukit.hold, which has the records and the context manager.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/size.h"
#include "calls.h"
#include "hold/options.h"
#include "npukit/hold.h"

namespace npukit::python {
namespace {

using std::chrono::milliseconds;

nb::object record(const char* name) { return nb::module_::import_("npukit.hold").attr(name); }

Hold start(const std::optional<std::string>& size, const std::string& leave,
           std::vector<int> devices, const std::string& chunk, bool wait,
           std::optional<std::int64_t> timeout, bool strict, std::string runtime, std::string label,
           int count) {
  const HoldOptions options{
      .amount =
          size ? unwrap(HoldAmount::parse(*size)) : HoldAmount::all_but(unwrap(parse_size(leave))),
      .devices = std::move(devices),
      .chunk_bytes = unwrap(parse_size(chunk)),
      .wait = wait,
      .timeout = timeout ? std::optional(milliseconds(*timeout)) : std::nullopt,
      .strict = strict,
      .runtime = std::move(runtime),
      .label = std::move(label),
      .count = count};
  return unwrap(without_gil([&] { return Hold::start(options); }));
}

// Ctrl-C must get through.
void wait_until_settled(const Hold& hold) {
  while (!without_gil([&] { return hold.wait_until_settled(milliseconds(50)); })) {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  }
}

nb::list devices_of(const Hold& hold) {
  return to_list(hold.devices(), [](const DeviceHold& one) {
    const auto problem =
        nb::steal(PyUnicode_DecodeUTF8(one.problem.data(), std::ssize(one.problem), "replace"));
    return record("DeviceHold")(one.device, to_string(one.state), one.requested_bytes,
                                one.held_bytes, one.free_bytes, one.total_bytes, problem);
  });
}

nb::object wrap_listing(const HoldListing& hold) {
  const nb::list devices = to_list(hold.devices, [](const HoldListing::Device& one) {
    return record("ListedDevice")(one.device, one.host_device, one.state, one.requested_bytes,
                                  one.held_bytes);
  });
  return record("HoldListing")(hold.id, hold.uid, hold.user, hold.pid, hold.started, hold.runtime,
                               hold.label, nb::tuple(devices));
}

void bind_hold(nb::module_& module) {
  nb::class_<Hold>(module, "Handle")
      .def("wait_until_settled", wait_until_settled)
      .def("check", [](const Hold& hold) { unwrap(hold.status()); })
      .def("is_complete", [](const Hold& hold) { return hold.status().has_value(); })
      .def("is_released", &Hold::is_released)
      .def("devices", devices_of)
      .def("id", &Hold::id)
      .def("release", [](Hold& hold) { unwrap(without_gil([&] { return hold.release(); })); });
  module.def("start", start, nb::arg("size").none(), nb::arg("leave"), nb::arg("devices"),
             nb::arg("chunk"), nb::arg("wait"), nb::arg("timeout_ms").none(), nb::arg("strict"),
             nb::arg("runtime"), nb::arg("label"), nb::arg("count"));
  module.def("parse_devices",
             [](const std::string& text) { return unwrap(hold::parse_devices(text)); });
  module.def("list_holds", [] { return to_list(unwrap(without_gil(list_holds)), wrap_listing); });
  module.def("release_hold", [](const std::string& id, std::int64_t timeout) {
    unwrap(without_gil([&] { return release_hold(id, milliseconds(timeout)); }));
  });
}

}  // namespace
}  // namespace npukit::python

NB_MODULE(_hold, module) {
  // Daemon threads may still have a hold at exit, and that is no fault.
  nanobind::set_leak_warnings(false);
  npukit::python::bind_hold(module);
}
