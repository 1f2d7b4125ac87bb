// npukit.Store.
#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cmath>
#include <functional>

#include "keys.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

template <typename T>
bool is_miss(const Result<T>& result) {
  return !result && result.error().code == ErrorCode::NotFound;
}

// True, or False for a miss.
bool hit(const Status& status) {
  if (!is_miss(status)) unwrap(status);
  return status.has_value();
}

nb::object bytes_or_none(const Result<nb::bytes>& value) {
  return is_miss(value) ? nb::none() : nb::object(unwrap(value));
}

// A list of convert(result). If any item failed, its exception takes its place, and the first of
// them is raised with the list as its `results`.
template <typename T, typename Convert>
nb::list batch_results(const std::vector<Result<T>>& results, Convert convert) {
  nb::object first_failure;
  nb::list list = to_list(results, [&](const Result<T>& result) {
    if (result || is_miss(result)) return nb::cast(convert(result));
    nb::object failure = make_exception(result.error());
    if (!first_failure.is_valid()) first_failure = make_exception(result.error());
    return failure;
  });
  if (!first_failure.is_valid()) return list;
  first_failure.attr("results") = list;
  raise(first_failure);
}

template <typename Item>
Status transfer_one(const StoreHandle& self, Status (Store::*call)(const Item&), nb::handle key,
                    nb::handle value) {
  const Key text(key);
  const std::string_view view = text;
  Values<Item> values;
  values.add(value);
  const auto items = values.items({&view, 1});
  return self.call([&](Store& store) { return (store.*call)(items.front()); });
}

template <typename Item>
nb::list transfer_batch(const StoreHandle& self,
                        std::vector<Status> (Store::*call)(std::span<const Item>),
                        nb::handle key_list, nb::handle value_list) {
  const Keys keys(key_list);
  Values<Item> values;
  for (const nb::handle value : snapshot(value_list, "values")) values.add(value);
  if (values.size() != keys.size()) {
    raise(make_exception({ErrorCode::InvalidArgument,
                          fmt::format("got {} keys but {} values", keys.size(), values.size())}));
  }
  const auto items = values.items(keys);
  return batch_results(self.call([&](Store& store) { return (store.*call)(items); }), hit);
}

std::optional<std::uint64_t> optional_size(nb::handle size) {
  return size.is_none() ? std::nullopt : std::optional(size_from(size));
}

void open(StoreHandle* self, const std::optional<std::string>& pool, nb::handle size,
          nb::handle lend, bool keep, bool create, std::optional<int> device,
          std::uint64_t max_objects, double timeout) {
  constexpr double kLongestSeconds = 1e9;
  const double seconds = std::isnan(timeout) ? -1 : std::clamp(timeout, -1.0, kLongestSeconds);
  const StoreOptions options{.pool = pool.value_or(""),
                             .create = create,
                             .size = optional_size(size),
                             .lend = optional_size(lend),
                             .keep = keep,
                             .device = device,
                             .max_objects = max_objects,
                             .timeout = std::chrono::milliseconds(std::llround(seconds * 1000))};
  Store store = unwrap(without_gil([&] { return Store::open(options); }));
  std::construct_at(self, std::make_shared<Store>(std::move(store)));
}

void bind_lifetime(nb::class_<StoreHandle>& type) {
  type.def("__init__", open, "pool"_a = nb::none(), nb::kw_only(), "size"_a = nb::none(),
           "lend"_a = nb::none(), "keep"_a = false, "create"_a = true, "device"_a = nb::none(),
           "max_objects"_a = 0, "timeout"_a = 5.0)
      .def("close", &StoreHandle::close,
           "Detaches, as soon as views and other threads' calls have ended.")
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](StoreHandle& self, const nb::args&) { self.close(); })
      .def_prop_ro("closed", [](const StoreHandle& self) { return !self.is_open(); })
      .def_prop_ro("pool", [](const StoreHandle& self) { return self.quick().pool_name(); })
      .def("__repr__",
           [](const StoreHandle& self) {
             return self.is_open()
                        ? fmt::format("<npukit.Store pool='{}'>", self.quick().pool_name())
                        : "<npukit.Store closed>";
           })
      .def(
          "lend",
          [](const StoreHandle& self, nb::handle size, std::optional<int> device) {
            const auto bytes = optional_size(size);
            unwrap(self.call([&](Store& store) { return store.lend(bytes, device); }));
          },
          "size"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
          "Adds memory to a pool of no fixed size.");
}

void bind_transfers(nb::class_<StoreHandle>& type) {
  type.def(
          "put",
          [](const StoreHandle& self, nb::handle key, nb::handle value) {
            unwrap(transfer_one<PutItem>(self, &Store::put, key, value));
          },
          "key"_a, "value"_a, "Stores the value. If the key is there already, its value stays.")
      .def(
          "put_batch",
          [](const StoreHandle& self, nb::handle keys, nb::handle values) {
            transfer_batch(self, &Store::put_batch, keys, values);
          },
          "keys"_a, "values"_a, "List a prefix first to last: later keys are evicted first.")
      .def(
          "get",
          [](const StoreHandle& self, nb::handle key) {
            return bytes_or_none(self.get_bytes(Key(key)));
          },
          "key"_a, "A copy of the value, or None.")
      .def(
          "get_batch",
          [](const StoreHandle& self, nb::handle keys) {
            return batch_results(self.get_bytes(Keys(keys)), bytes_or_none);
          },
          "keys"_a, "A copy of each value, or None.")
      .def(
          "get_into",
          [](const StoreHandle& self, nb::handle key, nb::handle out) {
            return hit(transfer_one<GetItem>(self, &Store::get, key, out));
          },
          "key"_a, "out"_a, "Copies the value into `out`, which has its size. False for a miss.")
      .def(
          "get_into_batch",
          [](const StoreHandle& self, nb::handle keys, nb::handle outs) {
            return transfer_batch(self, &Store::get_batch, keys, outs);
          },
          "keys"_a, "outs"_a, "get_into for each key.")
      .def(
          "view",
          [](const StoreHandle& self, nb::handle key) {
            auto view = self.quick().view(Key(key));
            return is_miss(view) ? nb::none() : wrap_view(unwrap(std::move(view)));
          },
          "key"_a, "Pins the value and gives access without a copy. None for a miss.");
}

void bind_lookups(nb::class_<StoreHandle>& type) {
  const auto exists = [](const StoreHandle& self, nb::handle key) {
    return unwrap(self.quick().exists(Key(key)));
  };
  type.def("exists", exists, "key"_a)
      .def("__contains__", exists)
      .def(
          "exists_batch",
          [](const StoreHandle& self, nb::handle key_list) {
            const Keys keys(key_list);
            return to_list(
                unwrap(self.call([&](Store& store) { return store.exists_batch(keys); })),
                [](bool stored) { return stored; });
          },
          "keys"_a)
      .def(
          "longest_prefix",
          [](const StoreHandle& self, nb::handle key_list) {
            const Keys keys(key_list);
            return unwrap(self.call([&](Store& store) { return store.longest_prefix(keys); }));
          },
          "keys"_a, "How many keys, from the first, are all stored.")
      .def(
          "size_of",
          [](const StoreHandle& self, nb::handle key) {
            const auto info = unwrap(self.quick().info(Key(key)));
            return info ? std::optional(info->size) : std::nullopt;
          },
          "key"_a, "The value's length in bytes, or None.")
      .def(
          "keys",
          [](const StoreHandle& self, nb::handle prefix) {
            const Key start(prefix);
            return to_list(unwrap(self.call([&](Store& store) { return store.keys(start); })),
                           key_to_str);
          },
          "prefix"_a = "", "The stored keys that begin with `prefix`, in no particular order.");
}

void bind_maintenance(nb::class_<StoreHandle>& type) {
  type.def(
          "remove",
          [](const StoreHandle& self, nb::handle key) {
            const Key text(key);
            return hit(self.call([&](Store& store) { return store.remove(text); }));
          },
          "key"_a, "False if the key was not there.")
      .def(
          "remove_batch",
          [](const StoreHandle& self, nb::handle key_list) {
            const Keys keys(key_list);
            return batch_results(self.call([&](Store& store) { return store.remove_batch(keys); }),
                                 hit);
          },
          "keys"_a)
      .def(
          "clear", [](const StoreHandle& self) { unwrap(self.call(std::mem_fn(&Store::clear))); },
          "Removes every key of the pool, whoever stored it.")
      .def("stats",
           [](const StoreHandle& self) {
             return wrap_stats(unwrap(self.call(std::mem_fn(&Store::stats))));
           })
      .def(
          "check",
          [](const StoreHandle& self) {
            return to_list(unwrap(self.call(std::mem_fn(&Store::check))), std::identity());
          },
          "Verifies the pool's invariants, and describes each that does not hold.");
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::class_<StoreHandle> type(module, "Store",
                               "One client of a pool of values that a host's processes share.");
  bind_lifetime(type);
  bind_transfers(type);
  bind_lookups(type);
  bind_maintenance(type);
}

}  // namespace npukit::python
