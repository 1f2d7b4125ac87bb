#include "module.h"

#include "store_handle.h"

NB_MODULE(_core, module) {
  using namespace npukit::python;
  // Daemon threads may still hold a Store at exit, and that is no fault.
  nb::set_leak_warnings(false);
  Py_AtExit(StoreHandle::close_all);
  module.attr("__version__") = NPUKIT_VERSION;
  module.def("close_all_stores", StoreHandle::close_all);
  bind_groups(module);
  bind_pool(module);
  bind_view(module);
  bind_store(module);
  bind_parts(module);
  bind_secrets(module);
  bind_memcache(module);
}
