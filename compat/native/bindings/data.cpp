#include <nanobind/stl/vector.h>

#include <algorithm>

#include "native/bindings/client.h"

namespace npukit::python {
namespace {

using namespace nb::literals;
using memcache::Call;

constexpr std::int64_t kMaxReplicas = 8;

// Returns nothing for a malformed ReplicateConfig. Decode asks for a key right after prefill has
// put it, so a put waits until other hosts can find it.
std::optional<Placement> placement_from(nb::handle config) {
  Placement placement{.wait_until_listed = true};
  if (config.is_none()) return placement;
  const auto replicas = nb::cast<std::int64_t>(config.attr("replicaNum"));
  auto ranks = nb::cast<std::vector<std::int64_t>>(config.attr("preferredLocalServiceIDs"));
  std::ranges::sort(ranks);
  if (replicas < 1 || replicas > kMaxReplicas || std::ssize(ranks) > replicas ||
      std::ranges::adjacent_find(ranks) != ranks.end()) {
    return std::nullopt;
  }
  placement.replicas = replicas;
  for (const std::int64_t rank : ranks) {
    placement.preferred_ranks.push_back(std::in_range<std::uint32_t>(rank) ? rank : UINT32_MAX);
  }
  return placement;
}

struct Puts {
  using Item = PutItem;
  static constexpr int kDevice = kDeviceToPool;
  static constexpr int kHost = kHostToPool;
  static constexpr Call kSingle = Call::Alloc;
  static constexpr Call kBatch = Call::BatchAlloc;

  static auto run(Store& store, std::span<const Item> items, const Placement& placement) {
    return store.put_batch_to(items, placement);
  }
};

struct Gets {
  using Item = GetItem;
  static constexpr int kDevice = kPoolToDevice;
  static constexpr int kHost = kPoolToHost;
  static constexpr Call kSingle = Call::Get;
  static constexpr Call kBatch = Call::BatchGet;

  static auto run(Store& store, std::span<const Item> items, const Placement&) {
    return store.get_batch(items);
  }
};

template <typename Op>
std::optional<Memory> memory_for(int direction, bool allow_auto) {
  if (direction == Op::kHost) return Memory::Host;
  if (direction == Op::kDevice) return Memory::Device;
  return allow_auto && direction == kAuto ? std::optional(Memory::Auto) : std::nullopt;
}

template <typename Op>
std::vector<Status> transfer(std::span<const std::string_view> keys,
                             const Values<typename Op::Item>& values, const Placement& placement,
                             Call call = Op::kBatch) {
  values.wait_for_streams();
  const auto items = values.items(keys);
  return client().call(
      [&](Store& store) { return counted(store, call, Op::run(store, items, placement)); });
}

template <typename Op>
int transfer_one(std::string_view key, const Values<typename Op::Item>& values,
                 nb::handle replicas) {
  const std::optional<Placement> placement = placement_from(replicas);
  if (!placement) return kError;
  return code_of(transfer<Op>({&key, 1}, values, *placement, Op::kSingle).front());
}

nb::list codes_of(const std::vector<Status>& statuses) {
  return to_list(statuses, [](const Status& status) { return code_of(status); });
}

template <typename Op>
int single(MemcacheCalls&, nb::handle key, std::size_t pointer, std::size_t size, int direction,
           nb::handle replicas) {
  const ClientKey text(key);
  if (!client().is_open()) return kNotInitialised;
  const auto memory = memory_for<Op>(direction, false);
  if (!memory) return kError;
  Values<typename Op::Item> values;
  values.add_piece(pointer, size);
  values.end_value(*memory);
  return transfer_one<Op>(text, values, replicas);
}

template <typename Op>
nb::list batch(MemcacheCalls&, nb::handle key_list, nb::handle pointer_list, nb::handle size_list,
               int direction, nb::handle replicas) {
  const ClientKeys keys(key_list);
  const nb::tuple pointers = snapshot(pointer_list, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_list, "sizes");
  const auto memory = memory_for<Op>(direction, false);
  const std::optional<Placement> placement = placement_from(replicas);
  if (!client().is_open() || !memory || pointers.size() != keys.size() ||
      sizes.size() != keys.size() || std::ranges::any_of(keys.views(), is_bad_key) || !placement) {
    return repeated(kError, keys.size());
  }
  Values<typename Op::Item> values;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    values.add_piece(unsigned_from(pointers[i]), unsigned_from(sizes[i]));
    values.end_value(*memory);
  }
  return codes_of(transfer<Op>(keys, values, *placement));
}

template <typename Op>
int layers(MemcacheCalls&, nb::handle key, nb::handle pointers, nb::handle sizes, int direction,
           nb::handle replicas) {
  const ClientKey text(key);
  const auto memory = memory_for<Op>(direction, true);
  Values<typename Op::Item> values;
  if (!client().is_open() || !memory || !add_layers(values, pointers, sizes, *memory)) {
    return kBadArgument;
  }
  return transfer_one<Op>(text, values, replicas);
}

template <typename Op>
nb::list batch_layers(MemcacheCalls&, nb::handle key_list, nb::handle pointer_lists,
                      nb::handle size_lists, int direction, nb::handle replicas) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return {};
  const nb::tuple pointers = snapshot(pointer_lists, "buffer_ptrs");
  const nb::tuple sizes = snapshot(size_lists, "sizes");
  const auto memory = memory_for<Op>(direction, true);
  bool valid = memory && pointers.size() == keys.size() && sizes.size() == keys.size() &&
               std::ranges::none_of(keys.views(), is_bad_key);
  Values<typename Op::Item> values;
  for (std::size_t i = 0; valid && i < keys.size(); ++i) {
    valid = add_layers(values, pointers[i], sizes[i], *memory);
  }
  const std::optional<Placement> placement = placement_from(replicas);
  if (!valid || !placement) return repeated(kBadArgument, keys.size());
  return codes_of(transfer<Op>(keys, values, *placement));
}

template <typename Returned, typename Address>
auto without_replicas(Returned (*call)(MemcacheCalls&, nb::handle, Address, Address, int,
                                       nb::handle)) {
  return [call](MemcacheCalls& self, nb::handle key, Address pointer, Address size, int direction) {
    return call(self, key, pointer, size, direction, nb::none());
  };
}

int put(MemcacheCalls&, nb::handle key, nb::handle buffer, nb::handle replicas) {
  const ClientKey text(key);
  if (!client().is_open()) return kNotInitialised;
  Values<PutItem> values;
  values.add(buffer);
  return transfer_one<Puts>(text, values, replicas);
}

int put_batch(MemcacheCalls&, nb::handle key_list, nb::handle buffers, nb::handle replicas) {
  const ClientKeys keys(key_list);
  if (!client().is_open()) return kNotInitialised;
  Values<PutItem> values;
  for (const nb::handle buffer : snapshot(buffers, "values")) values.add(buffer);
  const std::optional<Placement> placement = placement_from(replicas);
  if (values.size() != keys.size() || !placement) return kBadArgument;
  for (const Status& status : transfer<Puts>(keys, values, *placement)) {
    if (!status) return code_of(status);
  }
  return kOk;
}

nb::bytes bytes_or_empty(const Result<nb::bytes>& value) {
  if (value) return *value;
  report(value.error());
  return nb::bytes("");
}

// The client may be closed, even by another thread between two tries of one get.
template <typename Get, typename Miss>
auto unless_closed(Get get, Miss miss) {
  try {
    return get();
  } catch (const nb::python_error& error) {
    if (!error.matches(make_exception({ErrorCode::Closed, ""}).type())) throw;
    return miss();
  }
}

nb::bytes get(MemcacheCalls&, nb::handle key) {
  const ClientKey text(key);
  const Result<nb::bytes> value = unless_closed([&] { return client().get_bytes(text); },
                                                [] { return Result<nb::bytes>(nb::bytes("")); });
  if (client().is_open()) count(client().quick(), Call::Get, value.has_value());
  return bytes_or_empty(value);
}

nb::list get_batch(MemcacheCalls&, nb::handle key_list) {
  const ClientKeys keys(key_list);
  auto values =
      unless_closed([&] { return client().get_bytes(keys); },
                    [&] { return std::vector<Result<nb::bytes>>(keys.size(), nb::bytes("")); });
  if (client().is_open()) values = counted(client().quick(), Call::BatchGet, std::move(values));
  return to_list(values, bytes_or_empty);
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

}  // namespace

void bind_data_calls(MemcacheClass& type) {
  const auto replicas = "replicateConfig"_a = nb::none();
  const auto from_host = "direct"_a = kHostToPool;
  const auto to_host = "direct"_a = kPoolToHost;
  type.def("register_buffer", register_buffer, "buffer_ptr"_a, "size"_a)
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
           "sizes"_a, to_host);
}

}  // namespace npukit::python
