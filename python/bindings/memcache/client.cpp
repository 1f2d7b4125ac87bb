#include "memcache/client.h"

#include <nanobind/stl/string.h>

#include <chrono>
#include <functional>

#include "base/log.h"
#include "store/access.h"

namespace npukit::python {

StoreHandle& client() {
  static StoreHandle handle;
  return handle;
}

void report(const Error& error) {
  static std::chrono::steady_clock::time_point quiet_until;
  if (error.code == ErrorCode::NotFound) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < quiet_until) return;
  quiet_until = now + std::chrono::seconds(1);
  log(LogLevel::Warning, "{}", error.message);
}

int code_of(const Error& error) {
  report(error);
  if (error.code == ErrorCode::InvalidArgument) return kBadArgument;
  return error.code == ErrorCode::Timeout ? kTimeout : kError;
}

nb::list repeated(int code, std::size_t count) {
  return to_list(std::vector(count, code), std::identity());
}

void count(Store& store, store::Call call, store::Outcome outcome) {
  if (const store::Meter* const meter = store::Access::meter(store)) meter->count(call, outcome);
}

// npukit_memcache adds the calls that start and end a client.
void bind_memcache(nb::module_& module) {
  MemcacheClass type(module, "MemcacheCalls");
  type.def(nb::init<>())
      .def_static("_use",
                  [](const StoreHandle& store) {
                    client().share(store);
                    count(store.quick(), store::Call::Mount, true);
                  })
      // MemCache's default is "info", which must not make every worker talkative.
      .def_static(
          "_set_log_level",
          [](const std::string& level) {
            set_default_log_level(level == "debug" ? "debug" : level == "error" ? "error" : "warn");
          })
      .def_static("_drop", [] {
        if (client().is_open()) count(client().quick(), store::Call::Unmount, true);
        client().close();
      });
  bind_data_calls(type);
  bind_key_calls(type);
  bind_key_info(module, type);
  bind_gva_calls(type);
}

}  // namespace npukit::python
