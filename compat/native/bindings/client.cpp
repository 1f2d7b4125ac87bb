#include "native/bindings/client.h"

#include <nanobind/stl/string.h>

#include <chrono>
#include <functional>

#include "base/log.h"

namespace npukit::python {
namespace {

// The handle of client() owns it, so it also ends when Python closes all stores at exit.
std::weak_ptr<OpenClient> current_client;

}  // namespace

OpenClient::~OpenClient() {
  if (memcache::GvaSpace* const gvas = gvas_.load()) store::delete_unless_inherited(gvas);
}

Result<memcache::GvaSpace*> OpenClient::gvas() {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(*store));
  memcache::GvaSpace* current = gvas_.load();
  if (current != nullptr && !current->inherited()) return current;
  // A lock could be copied into a child while it is held. The parent's addresses are left alone.
  auto fresh = std::make_unique<memcache::GvaSpace>(*cache);
  return gvas_.compare_exchange_strong(current, fresh.get()) ? fresh.release() : current;
}

std::shared_ptr<OpenClient> open_client() { return current_client.lock(); }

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

// npukit_memcache adds the calls that start and end a client.
void bind_memcache(nb::module_& module) {
  MemcacheClass type(module, "MemcacheCalls");
  type.def(nb::init<>())
      .def_static("_use",
                  [](const StoreHandle& store, std::string key_prefix) {
                    const bool was_open = client().is_open();
                    const auto open = std::make_shared<OpenClient>(store.shared());
                    current_client = open;
                    set_key_prefix(std::move(key_prefix));
                    client().share({open, open->store.get()});
                    if (!was_open) count(store.quick(), memcache::Call::Mount, true);
                  })
      // MemCache's default is "info", which must not make every worker talkative.
      .def_static(
          "_set_log_level",
          [](const std::string& level) {
            set_default_log_level(level == "debug" ? "debug" : level == "error" ? "error" : "warn");
          })
      .def_static("_drop", [] {
        if (client().is_open()) count(client().quick(), memcache::Call::Unmount, true);
        client().close();
      });
  bind_data_calls(type);
  bind_key_calls(type);
  bind_key_info(module, type);
  bind_gva_calls(type);
}

}  // namespace npukit::python
