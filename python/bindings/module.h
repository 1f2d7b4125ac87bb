// The parts of the extension module.
#pragma once

#include "calls.h"
#include "npukit/store.h"

namespace npukit::python {

class StoreHandle;

void bind_groups(nb::module_& module);
void bind_pool(nb::module_& module);
void bind_view(nb::module_& module);
void bind_store(nb::module_& module);
void bind_parts(nb::module_& module);
void bind_cluster(nb::class_<StoreHandle>& type);
void bind_namespaces(nb::class_<StoreHandle>& type);
void bind_gather(nb::module_& module);
void bind_paged(nb::module_& module, nb::class_<StoreHandle>& type);
void bind_prefixes(nb::module_& module, nb::class_<StoreHandle>& type);
void bind_secrets(nb::module_& module);
void bind_memcache(nb::module_& module);

// The class of that name in npukit.records.
inline PythonFunction record(const char* name) { return {"npukit.records", name}; }
nb::object wrap_view(View view);
nb::object wrap_stats(const PoolStats& stats);

// From a number of bytes, or text such as "2.5G".
std::uint64_t size_from(nb::handle size);
// Negative for a number of seconds that is, or is NaN.
std::chrono::milliseconds duration_from(double seconds);

}  // namespace npukit::python
