// npukit.Store.
#include <fmt/core.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <functional>

#include "batch.h"
#include "keys.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

nb::object iter_keys(nb::handle self, nb::handle prefix) {
  std::ignore = nb::cast<const StoreHandle&>(self).shared();
  const nb::object next_keys = nb::cpp_function([owner = nb::borrow(self),
                                                 start = std::string(std::string_view(Key(prefix))),
                                                 cursor = std::make_shared<std::uint64_t>()] {
    std::uint64_t at = *cursor;
    const auto keys = unwrap(nb::cast<const StoreHandle&>(owner).call(
        [&](Store& store) { return store.scan_keys(at, start); }));
    *cursor = at;
    return to_list(keys, key_to_str);
  });
  const nb::object lists = nb::module_::import_("builtins").attr("iter")(next_keys, nb::list());
  return nb::module_::import_("itertools").attr("chain").attr("from_iterable")(lists);
}

nb::object bytes_or_none(const Result<nb::bytes>& value) {
  return is_miss(value) ? nb::none() : nb::object(unwrap(value));
}

template <typename Item>
Status transfer_one(const StoreHandle& self, Status (Store::*call)(const Item&), nb::handle key,
                    nb::handle value) {
  const Key text(key);
  const std::string_view view = text;
  Values<Item> values;
  values.add(value);
  values.wait_for_streams();
  const auto items = values.items({&view, 1});
  return self.call([&](Store& store) { return (store.*call)(items.front()); });
}

// The arguments of a batch, which stay valid without the GIL.
template <typename Item>
struct Batch {
  Batch(nb::handle key_list, nb::handle value_list) : keys(snapshot(key_list, "keys")) {
    for (const nb::handle value : snapshot(value_list, "values")) values.add(value);
    require_one_each(keys.size(), values.size(), "values");
    items = values.items(keys);
  }

  Keys keys;
  Values<Item> values;
  std::vector<Item> items;
};

// run(store, items) gives the items' results. The job keeps the store open until it has run.
template <typename Item, typename Run>
Job batch_job(const StoreHandle& self, nb::handle keys, nb::handle values, Run run) {
  const auto batch = std::make_shared<Batch<Item>>(keys, values);
  return {[batch, run, store = self.shared()]() mutable -> nb::object {
    batch->values.wait_for_streams();
    const nb::list results = batch_results(without_gil([&] {
                                             const std::shared_ptr<Store> held = std::move(store);
                                             return run(*held, batch->items);
                                           }),
                                           hit);
    return Values<Item>::kWritable ? nb::object(results) : nb::none();
  }};
}

Job put_job(const StoreHandle& self, nb::handle keys, nb::handle values, std::uint32_t replicas,
            std::vector<std::uint32_t> preferred_ranks) {
  return batch_job<PutItem>(
      self, keys, values,
      [placement = Placement{replicas, std::move(preferred_ranks)}](
          Store& store, const auto& items) { return store.put_batch_to(items, placement); });
}

Job get_job(const StoreHandle& self, nb::handle keys, nb::handle outs) {
  return batch_job<GetItem>(self, keys, outs, std::mem_fn(&Store::get_batch));
}

std::optional<std::uint64_t> optional_size(nb::handle size) {
  return size.is_none() ? std::nullopt : std::optional(size_from(size));
}

void open(StoreHandle* self, const std::optional<std::string>& pool, nb::handle size,
          nb::handle lend, bool keep, bool create, std::optional<int> device,
          std::uint64_t max_objects, double timeout, const std::optional<std::string>& space) {
  const StoreOptions options{.pool = pool.value_or(""),
                             .create = create,
                             .size = optional_size(size),
                             .lend = optional_size(lend),
                             .keep = keep,
                             .device = device,
                             .max_objects = max_objects,
                             .timeout = duration_from(timeout),
                             .space = space};
  Store store = unwrap(without_gil([&] { return Store::open(options); }));
  std::construct_at(self, std::make_shared<Store>(std::move(store)));
  self->may_clear = resolve_pool_name_for_removal(pool).map([](const std::string&) {});
}

void bind_lifetime(nb::class_<StoreHandle>& type) {
  type.def("__init__", open, "pool"_a = nb::none(), nb::kw_only(), "size"_a = nb::none(),
           "lend"_a = nb::none(), "keep"_a = false, "create"_a = true, "device"_a = nb::none(),
           "max_objects"_a = 0, "timeout"_a = 5.0, "namespace"_a = nb::none())
      .def("close", &StoreHandle::close,
           "Detaches, as soon as views and other threads' calls have ended.")
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](StoreHandle& self, const nb::args&) { self.close(); })
      .def_prop_ro("closed", [](const StoreHandle& self) { return !self.is_open(); })
      .def_prop_ro("pool", [](const StoreHandle& self) { return self.quick().pool_name(); })
      .def("__repr__",
           [](const StoreHandle& self) -> std::string {
             if (!self.is_open()) return "<npukit.Store closed>";
             const std::string& space = self.quick().namespace_name();
             return fmt::format(
                 "<npukit.Store pool='{}'{}>", self.quick().pool_name(),
                 space == kDefaultNamespace ? "" : fmt::format(" namespace='{}'", space));
           })
      .def(
          "lend",
          [](const StoreHandle& self, nb::handle size, std::optional<int> device) {
            const auto bytes = optional_size(size);
            unwrap(self.call([&](Store& store) { return store.lend(bytes, device); }));
          },
          "size"_a = nb::none(), nb::kw_only(), "device"_a = nb::none(),
          "Adds memory to a pool of no fixed size.")
      .def(
          "resize",
          [](const StoreHandle& self, nb::handle size) {
            const std::uint64_t bytes = size_from(size);
            unwrap(self.call([&](Store& store) { return store.resize(bytes); }));
          },
          "size"_a, "Grows or shrinks the pool to this fixed capacity, while it is in use.");
}

void prepare(const StoreHandle& self, nb::handle memory) {
  Values<PutItem> values;
  values.add(memory);
  if (values.pieces(0).empty()) return;
  unwrap(self.call([&](Store& store) { return store.prepare(values.pieces(0).front()); }));
}

void bind_transfers(nb::class_<StoreHandle>& type) {
  type.def("prepare", prepare, "memory"_a,
           "Does the one-time set-up for copies to and from this memory's device now.");
  type.def(
          "put",
          [](const StoreHandle& self, nb::handle key, nb::handle value) {
            unwrap(transfer_one<PutItem>(self, &Store::put, key, value));
          },
          "key"_a, "value"_a, "Stores the value. If the key is there already, its value stays.")
      .def("put_batch", at_once(put_job), "keys"_a, "values"_a, nb::kw_only(), "replicas"_a = 1,
           "preferred_ranks"_a = nb::tuple(),
           "List a prefix first to last: later keys are evicted first.")
      .def("put_batch_async", in_background("save", put_job), "keys"_a, "values"_a, nb::kw_only(),
           "replicas"_a = 1, "preferred_ranks"_a = nb::tuple(), "put_batch in the background.")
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
      .def("get_into_batch", at_once(get_job), "keys"_a, "outs"_a, "get_into for each key.")
      .def("get_into_batch_async", in_background("load", get_job), "keys"_a, "outs"_a,
           "get_into_batch in the background.")
      .def(
          "writer",
          [](nb::handle self, nb::handle keys, nb::handle sizes) {
            const nb::object drafts = PythonFunction("npukit.parts", "Drafts")(self, keys, sizes);
            return PythonFunction("npukit.parts", "Writer")(drafts);
          },
          "keys"_a, "sizes"_a,
          "Reserves space for values that are written in parts. One size may stand for all.")
      .def(
          "reader",
          [](nb::handle self, nb::handle keys) {
            const nb::object leases = PythonFunction("npukit.parts", "Leases")(self, keys);
            return PythonFunction("npukit.parts", "Reader")(leases);
          },
          "keys"_a, "Pins values that are read in parts.")
      .def(
          "view",
          [](const StoreHandle& self, nb::handle key) {
            const Key text(key);
            const auto pin = [&](Store& store) { return store.view(text); };
            auto view = self.info_in_pool(text) ? pin(self.quick()) : self.call(pin);
            return is_miss(view) ? nb::none() : wrap_view(unwrap(std::move(view)));
          },
          "key"_a, "Pins the value and gives access without a copy. None for a miss.");
}

void bind_lookups(nb::class_<StoreHandle>& type) {
  const auto exists = [](const StoreHandle& self, nb::handle key) {
    return unwrap(self.exists(Key(key)));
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
            const Keys keys(snapshot(key_list, "keys"));
            return unwrap(self.call([&](Store& store) { return store.longest_prefix(keys); }));
          },
          "keys"_a, "How many keys, from the first, are all stored.")
      .def(
          "size_of",
          [](const StoreHandle& self, nb::handle key) {
            const auto info = unwrap(self.info(Key(key)));
            return info ? std::optional(info->size) : std::nullopt;
          },
          "key"_a, "The value's length in bytes, or None.")
      .def(
          "keys",
          [](nb::handle self, nb::handle prefix) { return nb::list(iter_keys(self, prefix)); },
          "prefix"_a = "",
          "The namespace's keys in the pool's memory that begin with `prefix`, in any order.")
      .def("iter_keys", iter_keys, "prefix"_a = "",
           "As `keys`, but it holds only a few thousand at a time.");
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
          "clear",
          [](const StoreHandle& self, bool local) {
            unwrap(self.may_clear);
            unwrap(self.call(std::mem_fn(local ? &Store::clear_local : &Store::clear)));
          },
          nb::kw_only(), "local"_a = false,
          "Empties the namespace in the pool, its disk and, unless `local`, its cluster. A store "
          "that named no namespace empties them all.")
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
  bind_cluster(type);
  bind_namespaces(type);
  bind_paged(module, type);
  bind_gather(module);
  bind_prefixes(module, type);
}

}  // namespace npukit::python
