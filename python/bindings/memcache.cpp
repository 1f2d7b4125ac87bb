// The data calls of MemCache's DistributedObjectStore, with MemCache's result codes. Those differ
// from call to call for the same mistake, and callers may depend on that. npukit_memcache adds the
// calls that start and end a client.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <functional>

#include "base/log.h"
#include "keys.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

constexpr int kOk = 0;
constexpr int kError = -1;
constexpr int kBadArgument = -3000;
constexpr int kTimeout = -3004;
constexpr int kNotInitialised = -3019;
constexpr int kKeyNotFound = -3102;

constexpr int kDeviceToPool = 0;
constexpr int kPoolToDevice = 1;
constexpr int kPoolToHost = 2;
constexpr int kHostToPool = 3;
constexpr int kAuto = 9;

// A rank is a pool, and there is one.
constexpr std::int64_t kLocalRank = 0;
constexpr std::int64_t kMostReplicas = 8;

// It has no state: all instances in a process share one client.
struct MemcacheCalls {};

StoreHandle& client() {
  static StoreHandle handle;
  return handle;
}

// A code cannot name its cause, so the log does, at most once a second. The GIL guards the clock.
void report(const Error& error) {
  static std::chrono::steady_clock::time_point quiet_until;
  const auto now = std::chrono::steady_clock::now();
  if (error.code == ErrorCode::NotFound || now < quiet_until) return;
  quiet_until = now + std::chrono::seconds(1);
  log(LogLevel::Warning, "{}", error.message);
}

int code_of(const Error& error) {
  report(error);
  if (error.code == ErrorCode::InvalidArgument) return kBadArgument;
  return error.code == ErrorCode::Timeout ? kTimeout : kError;
}

int code_of(const Status& status) { return status ? kOk : code_of(status.error()); }

bool is_bad_key(std::string_view key) { return key.empty() || key.size() > kMaxKeyBytes; }

nb::list repeated(int code, std::size_t count) {
  return to_list(std::vector(count, code), std::identity());
}

// kBadArgument for a malformed ReplicateConfig, and kError for one that needs another host.
int check_replicas(nb::handle config) {
  if (config.is_none()) return kOk;
  const auto replicas = nb::cast<std::int64_t>(config.attr("replicaNum"));
  auto ranks = nb::cast<std::vector<std::int64_t>>(config.attr("preferredLocalServiceIDs"));
  std::ranges::sort(ranks);
  if (replicas < 1 || replicas > kMostReplicas || std::ssize(ranks) > replicas ||
      std::ranges::adjacent_find(ranks) != ranks.end()) {
    return kBadArgument;
  }
  return replicas == 1 && (ranks.empty() || ranks[0] == kLocalRank) ? kOk : kError;
}

// What differs between putting and getting.
struct Puts {
  using Item = PutItem;
  static constexpr int kDevice = kDeviceToPool;
  static constexpr int kHost = kHostToPool;
  static constexpr auto kBatch = &Store::put_batch;
};

struct Gets {
  using Item = GetItem;
  static constexpr int kDevice = kPoolToDevice;
  static constexpr int kHost = kPoolToHost;
  static constexpr auto kBatch = &Store::get_batch;
};

template <typename Way>
std::optional<Memory> memory_for(int direction, bool allow_auto) {
  if (direction == Way::kHost) return Memory::Host;
  if (direction == Way::kDevice) return Memory::Device;
  return allow_auto && direction == kAuto ? std::optional(Memory::Auto) : std::nullopt;
}

template <typename Way>
std::vector<Status> transfer(std::span<const std::string_view> keys,
                             const Values<typename Way::Item>& values) {
  const auto items = values.items(keys);
  return client().call([&](Store& store) { return (store.*Way::kBatch)(items); });
}

template <typename Way>
int transfer_one(std::string_view key, const Values<typename Way::Item>& values) {
  return code_of(transfer<Way>({&key, 1}, values).front());
}

nb::list codes_of(const std::vector<Status>& statuses) {
  return to_list(statuses, [](const Status& status) { return code_of(status); });
}

// False unless there are as many sizes as pointers, at least one, and no size is 0.
template <typename Item>
bool add_layers(Values<Item>& values, nb::handle pointer_list, nb::handle size_list,
                Memory memory) {
  const nb::tuple pointers = snapshot(pointer_list, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_list, "sizes");
  const std::size_t count = pointers.size();
  if (count == 0 || count != sizes.size()) return false;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t size = unsigned_from(PyTuple_GET_ITEM(sizes.ptr(), i));
    if (size == 0) return false;
    values.add_piece(unsigned_from(PyTuple_GET_ITEM(pointers.ptr(), i)), size);
  }
  values.end_value(memory);
  return true;
}

template <typename Way>
int single(MemcacheCalls&, nb::handle key, std::size_t pointer, std::size_t size, int direction,
           nb::handle replicas) {
  const Key text(key);
  if (!client().is_open()) return kNotInitialised;
  const auto memory = memory_for<Way>(direction, false);
  if (!memory || check_replicas(replicas) != kOk) return kError;
  Values<typename Way::Item> values;
  values.add_piece(pointer, size);
  values.end_value(*memory);
  return transfer_one<Way>(text, values);
}

template <typename Way>
nb::list batch(MemcacheCalls&, nb::handle key_list, nb::handle pointer_list, nb::handle size_list,
               int direction, nb::handle replicas) {
  const Keys keys(key_list);
  const nb::tuple pointers = snapshot(pointer_list, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_list, "sizes");
  const auto memory = memory_for<Way>(direction, false);
  if (!client().is_open() || !memory || pointers.size() != keys.size() ||
      sizes.size() != keys.size() || std::ranges::any_of(keys.views(), is_bad_key) ||
      check_replicas(replicas) != kOk) {
    return repeated(kError, keys.size());
  }
  Values<typename Way::Item> values;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    values.add_piece(unsigned_from(pointers[i]), unsigned_from(sizes[i]));
    values.end_value(*memory);
  }
  return codes_of(transfer<Way>(keys, values));
}

template <typename Way>
int layers(MemcacheCalls&, nb::handle key, nb::handle pointers, nb::handle sizes, int direction,
           nb::handle replicas) {
  const Key text(key);
  const auto memory = memory_for<Way>(direction, true);
  Values<typename Way::Item> values;
  if (!client().is_open() || !memory || !add_layers(values, pointers, sizes, *memory)) {
    return kBadArgument;
  }
  return check_replicas(replicas) != kOk ? kError : transfer_one<Way>(text, values);
}

template <typename Way>
nb::list batch_layers(MemcacheCalls&, nb::handle key_list, nb::handle pointer_lists,
                      nb::handle size_lists, int direction, nb::handle replicas) {
  const Keys keys(key_list);
  if (!client().is_open()) return {};
  const nb::tuple pointers = snapshot(pointer_lists, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_lists, "sizes");
  const auto memory = memory_for<Way>(direction, true);
  bool valid = memory && pointers.size() == keys.size() && sizes.size() == keys.size() &&
               std::ranges::none_of(keys.views(), is_bad_key);
  Values<typename Way::Item> values;
  for (std::size_t i = 0; valid && i < keys.size(); ++i) {
    valid = add_layers(values, pointers[i], sizes[i], *memory);
  }
  const int refusal = valid ? check_replicas(replicas) : kBadArgument;
  return refusal != kOk ? repeated(refusal, keys.size()) : codes_of(transfer<Way>(keys, values));
}

// A get has no ReplicateConfig.
template <typename Returned, typename Address>
auto without_replicas(Returned (*call)(MemcacheCalls&, nb::handle, Address, Address, int,
                                       nb::handle)) {
  return [call](MemcacheCalls& self, nb::handle key, Address pointer, Address size, int direction) {
    return call(self, key, pointer, size, direction, nb::none());
  };
}

int put(MemcacheCalls&, nb::handle key, nb::handle buffer, nb::handle replicas) {
  const Key text(key);
  if (!client().is_open()) return kNotInitialised;
  Values<PutItem> values;
  values.add(buffer);
  return check_replicas(replicas) != kOk ? kError : transfer_one<Puts>(text, values);
}

int put_batch(MemcacheCalls&, nb::handle key_list, nb::handle buffers, nb::handle replicas) {
  const Keys keys(key_list);
  if (!client().is_open()) return kNotInitialised;
  Values<PutItem> values;
  for (const nb::handle buffer : snapshot(buffers, "values")) values.add(buffer);
  const int refusal = values.size() == keys.size() ? check_replicas(replicas) : kBadArgument;
  if (refusal != kOk) return refusal;
  for (const Status& status : transfer<Puts>(keys, values)) {
    if (!status) return code_of(status);
  }
  return kOk;
}

nb::bytes bytes_or_empty(const Result<nb::bytes>& value) {
  if (value) return *value;
  report(value.error());
  return nb::bytes("");
}

nb::bytes get(MemcacheCalls&, nb::handle key) {
  const Key text(key);
  return client().is_open() ? bytes_or_empty(client().get_bytes(text)) : nb::bytes("");
}

nb::list get_batch(MemcacheCalls&, nb::handle key_list) {
  const Keys keys(key_list);
  if (client().is_open()) return to_list(client().get_bytes(keys), bytes_or_empty);
  return to_list(keys.views(), [](std::string_view) { return nb::bytes(""); });
}

int is_exist(MemcacheCalls&, nb::handle key) {
  const Key text(key);
  if (!client().is_open()) return kNotInitialised;
  if (is_bad_key(text)) return kBadArgument;
  const auto stored = client().quick().exists(text);
  return stored ? static_cast<int>(*stored) : code_of(stored.error());
}

nb::list batch_is_exist(MemcacheCalls&, nb::handle key_list) {
  const Keys keys(key_list);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  const auto stored = client().call([&](Store& store) { return store.exists_batch(keys); });
  if (!stored) return repeated(code_of(stored.error()), keys.size());
  const std::array<nb::object, 3> answers = {nb::int_(0), nb::int_(1), nb::int_(kBadArgument)};
  return to_list(keys.views(), [&, at = stored->begin()](std::string_view key) mutable {
    const bool found = *at++;
    return nb::handle(answers[is_bad_key(key) ? 2 : static_cast<int>(found)]);
  });
}

int removal_code(const Status& status) {
  return !status && status.error().code == ErrorCode::NotFound ? kKeyNotFound : code_of(status);
}

int remove(MemcacheCalls&, nb::handle key) {
  const Key text(key);
  if (!client().is_open()) return kNotInitialised;
  return removal_code(client().call([&](Store& store) { return store.remove(text); }));
}

nb::list remove_batch(MemcacheCalls&, nb::handle key_list, int /*flags*/) {
  const Keys keys(key_list);
  if (!client().is_open()) return repeated(kNotInitialised, keys.size());
  return to_list(client().call([&](Store& store) { return store.remove_batch(keys); }),
                 removal_code);
}

int remove_all(MemcacheCalls&) {
  if (!client().is_open()) return kNotInitialised;
  return code_of(client().call([](Store& store) { return store.clear(); }));
}

// Memory needs no registering, but a device's one-time set-up is better done now than in a request.
int register_buffer(MemcacheCalls&, std::size_t pointer, std::size_t size) {
  if (pointer == 0 || size == 0) return kBadArgument;
  if (!client().is_open()) return kNotInitialised;
  const ConstPiece memory{reinterpret_cast<const void*>(pointer), size};
  const Status prepared = client().call([&](Store& store) { return store.prepare(memory); });
  if (!prepared) report(prepared.error());
  return kOk;
}

int unregister_buffer(MemcacheCalls&, std::size_t pointer, std::size_t size) {
  if (pointer == 0 || size == 0) return kBadArgument;
  return client().is_open() ? kOk : kNotInitialised;
}

// (size, serial), or None for a miss.
nb::object describe(nb::handle key) {
  const Key text(key);
  if (!client().is_open()) return nb::none();
  const auto info = client().quick().info(text).value_or(std::nullopt);
  if (!info) return nb::none();
  return nb::make_tuple(info->size, info->serial);
}

}  // namespace

void bind_memcache(nb::module_& module) {
  const auto replicas = "replicateConfig"_a = nb::none();
  const auto from_host = "direct"_a = kHostToPool;
  const auto to_host = "direct"_a = kPoolToHost;
  nb::class_<MemcacheCalls>(module, "MemcacheCalls")
      .def(nb::init<>())
      .def_static("_use", [](const StoreHandle& store) { client().share(store); })
      .def_static("_drop", [] { client().close(); })
      .def_static("_describe", describe)
      .def("register_buffer", register_buffer, "buffer_ptr"_a, "size"_a)
      .def("unregister_buffer", unregister_buffer, "buffer_ptr"_a, "size"_a)
      .def("put", put, "key"_a, "buf"_a, replicas)
      .def("put_batch", put_batch, "keys"_a, "values"_a, replicas)
      .def("get", get, "key"_a)
      .def("get_batch", get_batch, "keys"_a)
      .def("put_from", single<Puts>, "key"_a, "buffer_ptr"_a, "size"_a, from_host, replicas)
      .def("get_into", without_replicas(single<Gets>), "key"_a, "buffer_ptr"_a, "size"_a, to_host)
      .def("batch_put_from", batch<Puts>, "keys"_a, "buffer_ptrs"_a, "sizes"_a, from_host, replicas)
      .def("batch_get_into", without_replicas(batch<Gets>), "keys"_a, "buffer_ptrs"_a, "sizes"_a,
           to_host)
      .def("put_from_layers", layers<Puts>, "key"_a, "buffer_ptrs"_a, "sizes"_a, from_host,
           replicas)
      .def("get_into_layers", without_replicas(layers<Gets>), "key"_a, "buffer_ptrs"_a, "sizes"_a,
           to_host)
      .def("batch_put_from_layers", batch_layers<Puts>, "keys"_a, "buffer_ptrs"_a, "sizes"_a,
           from_host, replicas)
      .def("batch_get_into_layers", without_replicas(batch_layers<Gets>), "keys"_a, "buffer_ptrs"_a,
           "sizes"_a, to_host)
      .def("is_exist", is_exist, "key"_a)
      .def("batch_is_exist", batch_is_exist, "keys"_a)
      .def("remove", remove, "key"_a)
      .def("remove_batch", remove_batch, "keys"_a, "flags"_a = 0)
      .def("remove_all", remove_all);
}

}  // namespace npukit::python
