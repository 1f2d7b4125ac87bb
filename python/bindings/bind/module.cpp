// The calls of npukit/bind.h. Their records are the dataclasses of npukit.bind.records.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <unistd.h>

#include "base/cpu_set.h"
#include "calls.h"
#include "npukit/bind.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

nb::object record(const char* name) {
  return nb::module_::import_("npukit.bind.records").attr(name);
}

// Paths and thread names need not be UTF-8.
nb::object wrap(const std::string& text) {
  return nb::steal(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace"));
}

nb::object wrap(const bind::Cpus& cpus) {
  return nb::tuple(to_list(cpus, [](int cpu) { return cpu; }));
}

nb::object wrap_cpu(std::optional<int> cpu) { return wrap(cpu ? bind::Cpus{*cpu} : bind::Cpus{}); }

nb::object wrap(const bind::DevicePlan& plan) {
  return record("DevicePlan")(plan.device, wrap(plan.irq_cpus()), wrap(plan.main),
                              wrap_cpu(plan.acl_cpu), wrap_cpu(plan.release_cpu), plan.numa_node,
                              plan.sq_irq, plan.cq_irq, plan.reason);
}

nb::object wrap(const bind::Skipped& skipped) {
  return record("Skipped")(skipped.what, wrap(skipped.why));
}

nb::object wrap(const bind::Change& change) {
  return record("Change")(change.role, change.id, wrap(change.name), wrap(change.before),
                          wrap(change.after));
}

template <typename Item>
nb::object wrap(const std::vector<Item>& items) {
  return nb::tuple(to_list(items, [](const Item& item) { return wrap(item); }));
}

bind::Options options_from(const nb::bytes& host, const std::string& mode,
                           const std::string& cpus) {
  return {std::string(host.c_str(), host.size()), unwrap(bind::parse_mode(mode)),
          unwrap(parse_cpu_list(cpus))};
}

nb::object plan(const nb::bytes& host, const std::string& mode, const std::string& cpus) {
  const bind::Options options = options_from(host, mode, cpus);
  const bind::Plan made = unwrap(without_gil([&] { return bind::plan(options); }));
  return record("Plan")(to_string(made.mode), made.reason, wrap(made.devices), wrap(made.uvb_cpus),
                        wrap(made.skipped), wrap(made.warnings));
}

nb::object bind_self(const nb::bytes& host, const std::string& mode, const std::string& cpus,
                     std::optional<int> device, std::optional<int> rank, bool migrate) {
  bind::Options options = options_from(host, mode, cpus);
  options.device = device;
  options.rank = rank;
  const bind::Binding binding =
      unwrap(without_gil([&] { return bind::apply(getpid(), options, {.migrate = migrate}); }));
  return record("Binding")(wrap(*binding.plan), wrap(binding.changes), binding.migrated_bytes,
                           wrap(binding.skipped), wrap(binding.warnings));
}

}  // namespace
}  // namespace npukit::python

NB_MODULE(_bind, module) {
  using namespace npukit::python;
  module.def("plan", plan, "host"_a, "mode"_a, "cpus"_a);
  module.def("bind_self", bind_self, "host"_a, "mode"_a, "cpus"_a, "device"_a.none(),
             "rank"_a.none(), "migrate"_a);
}
