// The calls of npukit.Store that concern namespaces. Their records are the dataclasses of
// npukit.records.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include <cmath>

#include "base/duration.h"
#include "batch.h"
#include "keys.h"
#include "store/access.h"
#include "store_handle.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

// Reads seconds, or text such as "10m". It rounds up, since 0 would end what was asked for.
std::chrono::milliseconds lifetime_from(nb::handle time) {
  if (nb::isinstance<nb::str>(time)) return unwrap(parse_duration(nb::cast<std::string>(time)));
  const double seconds = unless_exiting([time] { return PyFloat_AsDouble(time.ptr()); });
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  if (seconds >= 0 && seconds * 1000 <= static_cast<double>(kLongestDuration.count())) {
    return std::chrono::milliseconds(std::max(std::llround(seconds * 1000), seconds > 0 ? 1LL : 0));
  }
  raise(make_exception({ErrorCode::InvalidArgument,
                        fmt::format("{} seconds is not a time from 0 to 100 years", seconds)}));
}

StoreHandle* in_namespace(const StoreHandle& self, const std::string& name) {
  Store store = unwrap(self.call([&](Store& parent) { return parent.in_namespace(name); }));
  auto handle = std::make_unique<StoreHandle>(std::make_shared<Store>(std::move(store)));
  handle->may_clear = self.may_clear;
  return handle.release();
}

nb::list retain(const StoreHandle& self, nb::handle key_list, nb::handle seconds) {
  const Keys keys(key_list);
  const std::chrono::milliseconds duration = lifetime_from(seconds);
  return batch_results(self.call([&](Store& store) { return store.retain(keys, duration); }), hit);
}

void set_limits(const StoreHandle& self, nb::handle quota, nb::handle ttl) {
  NamespaceChange change;
  if (!quota.is_none()) change.quota_bytes = size_from(quota);
  if (!ttl.is_none()) change.ttl = lifetime_from(ttl);
  unwrap(self.call([&](Store& store) { return store.set_limits(change); }));
}

nb::object wrap_namespace(const NamespaceStats& stats) {
  const nb::dict misses;
  for (std::size_t i = 0; i < kKeyStates; ++i) {
    const auto reason = static_cast<KeyState>(i);
    if (reason != KeyState::Stored) misses[to_string(reason)] = stats.recent_misses[i];
  }
  return record("NamespaceStats")(
      key_to_str(stats.name), stats.objects, stats.used_bytes, stats.retained_bytes,
      stats.disk_objects, stats.disk_used_bytes, stats.quota_bytes,
      std::chrono::duration<double>(stats.ttl).count(), stats.lookup_keys, stats.lookup_hits,
      stats.evictions, stats.asked_tokens, stats.served_tokens, misses);
}

nb::object wrap_identity(const ModelIdentity& identity) {
  const nb::dict fields;
  for (const auto& [name, value] : identity.fields) fields[key_to_str(name)] = key_to_str(value);
  return record("ModelIdentity")(key_to_str(identity.space), key_to_str(identity.model), fields);
}

}  // namespace

void bind_namespaces(nb::class_<StoreHandle>& type) {
  type.def("namespace", in_namespace, "name"_a, nb::rv_policy::take_ownership,
           "Another handle of this client, on that namespace. Each is closed on its own.")
      .def_prop_ro("namespace_name",
                   [](const StoreHandle& self) { return self.shared()->namespace_name(); })
      .def_prop_ro(
          "_names_namespace",
          [](const StoreHandle& self) { return store::Access::names_namespace(*self.shared()); })
      .def("retain", retain, "keys"_a, "seconds"_a,
           "Keeps stored values from eviction for that long. 0 ends it. False for a miss.")
      .def("set_limits", set_limits, "quota"_a = nb::none(), "ttl"_a = nb::none(),
           "Changes this namespace's settings on every host. 0 removes a limit.")
      .def("namespace_stats",
           [](const StoreHandle& self) {
             return wrap_namespace(unwrap(self.call(std::mem_fn(&Store::namespace_stats))));
           })
      .def(
          "namespaces",
          [](const StoreHandle& self) {
            return to_list(unwrap(self.call(std::mem_fn(&Store::namespaces))), wrap_namespace);
          },
          "The pool's namespaces, by name.")
      .def(
          "why",
          [](const StoreHandle& self, nb::handle key) {
            const Key text(key);
            return to_string(unwrap(self.call([&](Store& store) { return store.why(text); })));
          },
          "key"_a, "Says why a key is a miss, or 'stored'.")
      .def(
          "count_tokens",
          [](const StoreHandle& self, std::uint64_t asked, std::uint64_t served) {
            unwrap(self.call([&](Store& store) { return store.count_tokens(asked, served); }));
          },
          "asked"_a, "served"_a, "Counts one request's prompt, and the part that the store served.")
      .def(
          "record_identity",
          [](const StoreHandle& self, const std::string& model,
             const std::map<std::string, std::string>& fields) {
            unwrap(self.call([&](Store& store) {
              return store.record_identity({.model = model, .fields = fields});
            }));
          },
          "model"_a, "fields"_a, "Records what decides an engine's bytes, for `npukit store why`.")
      .def("identities", [](const StoreHandle& self) {
        return to_list(unwrap(self.call(std::mem_fn(&Store::identities))), wrap_identity);
      });
}

}  // namespace npukit::python
