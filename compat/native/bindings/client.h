// These parts are shared by all calls of MemCache's DistributedObjectStore. Its result codes differ
// from call to call for the same mistake, and callers may depend on that.
#pragma once

#include <span>

#include "native/bindings/client_keys.h"
#include "native/calls.h"
#include "native/gva/gva_space.h"
#include "store/core/key.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {

inline constexpr int kOk = 0;
inline constexpr int kError = -1;
inline constexpr int kBadArgument = -3000;
inline constexpr int kTimeout = -3004;
inline constexpr int kNotInitialised = -3019;
inline constexpr int kNoDisk = -3020;
inline constexpr int kWrongState = -3101;
inline constexpr int kKeyNotFound = -3102;
inline constexpr int kLeaseExpired = -3106;

inline constexpr int kDeviceToPool = 0;
inline constexpr int kPoolToDevice = 1;
inline constexpr int kPoolToHost = 2;
inline constexpr int kHostToPool = 3;
inline constexpr int kAuto = 9;

inline constexpr int kDram = 1;
inline constexpr int kSsd = 2;

// It has no state: all instances in a process share one client.
struct MemcacheCalls {};
using MemcacheClass = nb::class_<MemcacheCalls>;

// This is the store, with the addresses that this process has given out.
class OpenClient {
 public:
  explicit OpenClient(std::shared_ptr<Store> opened) : store(std::move(opened)) {}
  OpenClient(const OpenClient&) = delete;
  OpenClient& operator=(const OpenClient&) = delete;
  ~OpenClient();

  // It is thread-safe. A forked child starts with no addresses, and its first call can wait.
  Result<memcache::GvaSpace*> gvas();

  const std::shared_ptr<Store> store;

 private:
  std::atomic<memcache::GvaSpace*> gvas_{nullptr};
};

StoreHandle& client();
// Returns null unless client() is open.
std::shared_ptr<OpenClient> open_client();

// Runs action(store, gvas) without the GIL, or fallback(error) if the store cannot be used.
template <typename Action, typename Fallback>
auto with_gvas(Action action, Fallback fallback) {
  // The call keeps it alive, and is then the one to close it, also without the GIL.
  OpenClient* const open = open_client().get();
  return client().call([&](Store& store) {
    const auto gvas = open->gvas();
    return gvas ? action(store, **gvas) : fallback(Failure(gvas.error()));
  });
}

// A code cannot name its cause, so the log does, at most once a second. It needs the GIL.
void report(const Error& error);
int code_of(const Error& error);
inline int code_of(const Status& status) { return status ? kOk : code_of(status.error()); }
nb::list repeated(int code, std::size_t count);
inline bool is_bad_key(std::string_view key) { return !store::is_valid_key(key); }

template <typename T>
std::vector<Result<T>> counted(Store& store, memcache::Call call, std::vector<Result<T>> results) {
  auto worst = memcache::Outcome::Success;
  for (const Result<T>& result : results) worst = std::max(worst, memcache::outcome_of(result));
  count(store, call, worst);
  return results;
}

// Returns false unless there are as many sizes as pointers, at least one, and no size is 0.
template <typename Item>
bool add_layers(Values<Item>& values, nb::handle pointer_list, nb::handle size_list,
                Memory memory) {
  const nb::tuple pointers = snapshot(pointer_list, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_list, "sizes");
  const std::size_t pieces = pointers.size();
  if (pieces == 0 || pieces != sizes.size()) return false;
  for (std::size_t i = 0; i < pieces; ++i) {
    const std::size_t size = unsigned_from(PyTuple_GET_ITEM(sizes.ptr(), i));
    if (size == 0) return false;
    values.add_piece(unsigned_from(PyTuple_GET_ITEM(pointers.ptr(), i)), size);
  }
  values.end_value(memory);
  return true;
}

void bind_data_calls(MemcacheClass& type);
void bind_key_calls(MemcacheClass& type);
void bind_key_info(nb::module_& module, MemcacheClass& type);
void bind_gva_calls(MemcacheClass& type);

}  // namespace npukit::python
