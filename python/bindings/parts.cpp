// Drafts and leases, a batch at a time. npukit.parts puts Writer and Reader around them.
#include <nanobind/stl/optional.h>

#include "base/errors.h"
#include "batch.h"
#include "keys.h"
#include "paged.h"
#include "store/paged_layout.h"
#include "store_handle.h"
#include "values.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

// A batch's drafts or leases, and where each one's next part begins.
template <typename Handle>
class Parts {
 public:
  using Handles = std::vector<Result<Handle>>;

  Parts(nb::object store, Handles handles)
      : store_(std::move(store)),
        handles_(std::make_shared<Handles>(std::move(handles))),
        next_(handles_->size()) {}

  [[nodiscard]] const StoreHandle& store() const { return nb::cast<const StoreHandle&>(store_); }
  [[nodiscard]] const Handles& handles() const {
    if (!handles_) raise(make_exception({ErrorCode::Closed, "it has been committed or closed"}));
    return *handles_;
  }
  void close() { handles_.reset(); }

  // One value for each key. Those of keys that `is_wanted` refuses may be None.
  template <typename Whole, typename Part, typename Wanted>
  Job prepare(std::vector<Status> (Store::*call)(std::span<const Part>), nb::handle value_list,
              std::optional<std::uint64_t> offset, Wanted is_wanted) {
    const nb::tuple given = snapshot(value_list, "values");
    require_one_each(handles().size(), given.size(), "values");
    const auto values = std::make_shared<Values<Whole>>();
    std::vector<std::size_t> indices;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (!is_wanted(handles()[i])) continue;
      values->add(given[i]);
      indices.push_back(i);
    }
    std::vector<Part> parts;
    for (const std::size_t i : indices) {
      const std::size_t at = parts.size();
      parts.push_back(
          {*handles()[i], offset.value_or(next_[i]), values->pieces(at), values->memory(at)});
      next_[i] = parts.back().offset;
      for (const auto& piece : parts.back().pieces) next_[i] += piece.size;
    }
    return {[call, values, indices, parts, handles = handles_, store = store().shared()] {
      values->wait_for_streams();
      return results_of(*handles, indices, without_gil([&] { return ((*store).*call)(parts); }));
    }};
  }

  // One block id for each key. Those of keys that `is_wanted` refuses may be None.
  template <typename Call, typename Wanted>
  Job prepare_blocks(Call call, store::Direction direction, nb::handle buffer_object,
                     nb::handle id_list, LayerRange layers, Wanted is_wanted) {
    const auto held = std::make_shared<HeldBuffers>();
    const PagedBuffer& buffer = held->add(buffer_object, layers);
    unwrap(store::check_layers(buffer, layers));
    const nb::tuple given = block_id_list(id_list);
    require_one_each(handles().size(), given.size(), "block ids");
    std::vector<std::size_t> indices;
    std::vector<Handle> wanted;
    std::vector<BlockId> ids;
    for (std::size_t i = 0; i < given.size(); ++i) {
      if (is_wanted(handles()[i])) {
        indices.push_back(i);
        wanted.push_back(*handles()[i]);
        ids.push_back(block_id_from(given[i]));
      } else if (!given[i].is_none()) {
        unwrap(store::check_id(buffer, block_id_from(given[i])));
      }
    }
    unwrap(store::check_blocks(ids.size(), store::blocks_of(buffer, ids), direction));
    const std::uint64_t end =
        store::PagedLayout::of(buffer).starts[layers.first + layers.count].offset;
    for (const std::size_t i : indices) next_[i] = end;
    return {[=, handles = handles_, store = store().shared()] {
      held->wait_for_streams();
      return results_of(*handles, indices,
                        without_gil([&] { return ((*store).*call)(wanted, buffer, ids, layers); }));
    }};
  }

 private:
  static nb::list results_of(const Handles& handles, std::span<const std::size_t> indices,
                             std::vector<Status> done) {
    std::vector<Status> results(handles.size(), store::no_such_key());
    for (std::size_t at = 0; at < indices.size(); ++at) results[indices[at]] = std::move(done[at]);
    return batch_results(results, hit);
  }

  nb::object store_;
  std::shared_ptr<const Handles> handles_;
  std::vector<std::uint64_t> next_;
};

using Drafts = Parts<Draft>;
using Leases = Parts<Lease>;

bool takes_writes(const Result<Draft>& draft) { return draft && draft->wanted(); }

// From an index, or a range of them.
LayerRange layer_range_from(nb::handle layer) {
  const bool is_range = PyRange_Check(layer.ptr());
  std::size_t first = 0;
  if (!is_range && PyIndex_Check(layer.ptr()) == 0) {
    throw nb::type_error(
        fmt::format("a layer is an integer or a range, not {}", Py_TYPE(layer.ptr())->tp_name)
            .c_str());
  }
  if (!nb::try_cast(is_range ? nb::object(layer.attr("start")) : nb::borrow(layer), first) ||
      (is_range && !layer.attr("step").equal(nb::int_(1)))) {
    reject(
        fmt::format("layers count from 0 in steps of 1, so {} is none", nb::repr(layer).c_str()));
  }
  return {first, is_range ? nb::len(layer) : 1};
}

void make_drafts(Drafts* self, const nb::object& owner, nb::handle key_list, nb::handle size_list) {
  const Keys keys(snapshot(key_list, "keys"));
  std::vector<std::uint64_t> sizes;
  if (nb::isinstance<nb::str>(size_list) || !nb::hasattr(size_list, "__iter__")) {
    sizes.assign(keys.size(), size_from(size_list));
  } else {
    for (const nb::handle size : snapshot(size_list, "sizes")) sizes.push_back(size_from(size));
  }
  require_one_each(keys.size(), sizes.size(), "sizes");
  const auto& store = nb::cast<const StoreHandle&>(owner);
  std::construct_at(self, owner,
                    store.call([&](Store& open) { return open.draft_batch(keys, sizes); }));
}

void commit(Drafts& self) {
  std::vector<Draft> drafts;
  std::vector<Status> results;
  for (const Result<Draft>& draft : self.handles()) {
    if (draft) drafts.push_back(*draft);
    results.push_back(draft.map([](const Draft&) {}));
  }
  auto committed = self.store().call([&](Store& store) { return store.commit_batch(drafts); });
  auto next = committed.begin();
  for (Status& result : results) {
    if (result) result = std::move(*next++);
  }
  batch_results(results, hit);
}

void make_leases(Leases* self, const nb::object& owner, nb::handle key_list) {
  const Keys keys(snapshot(key_list, "keys"));
  auto leases = nb::cast<const StoreHandle&>(owner).call(
      [&](Store& store) { return store.lease_batch(keys); });
  batch_results(leases, [](const Result<Lease>& lease) { return lease.has_value(); });
  std::construct_at(self, owner, std::move(leases));
}

}  // namespace

void bind_parts(nb::module_& module) {
  nb::class_<Job>(module, "Job").def("__call__", [](Job& self) {
    return std::exchange(self.run, {})();
  });
  nb::class_<Drafts>(module, "Drafts")
      .def("__init__", make_drafts, "store"_a, "keys"_a, "sizes"_a)
      .def("wanted", [](const Drafts& self) { return to_list(self.handles(), takes_writes); })
      .def(
          "prepare",
          [](Drafts& self, nb::handle values, std::optional<std::uint64_t> offset) {
            return self.prepare<PutItem>(&Store::write_batch, values, offset, takes_writes);
          },
          "values"_a, "offset"_a.none())
      .def(
          "prepare_blocks",
          [](Drafts& self, nb::handle buffer, nb::handle ids, nb::handle layer) {
            return self.prepare_blocks(&Store::write_blocks, store::Direction::ToPool, buffer, ids,
                                       layer_range_from(layer), takes_writes);
          },
          "buffer"_a, "block_ids"_a, "layer"_a)
      .def("commit", commit)
      .def("close", &Drafts::close);
  nb::class_<Leases>(module, "Leases")
      .def("__init__", make_leases, "store"_a, "keys"_a)
      .def("sizes",
           [](const Leases& self) {
             return to_list(self.handles(), [](const Result<Lease>& lease) {
               return lease ? std::optional(lease->size()) : std::nullopt;
             });
           })
      .def(
          "prepare",
          [](Leases& self, nb::handle outs, std::optional<std::uint64_t> offset) {
            return self.prepare<GetItem>(&Store::read_batch, outs, offset,
                                         std::mem_fn(&Result<Lease>::has_value));
          },
          "outs"_a, "offset"_a.none())
      .def(
          "prepare_blocks",
          [](Leases& self, nb::handle buffer, nb::handle ids, nb::handle layer) {
            return self.prepare_blocks(&Store::read_blocks, store::Direction::FromPool, buffer, ids,
                                       layer_range_from(layer),
                                       std::mem_fn(&Result<Lease>::has_value));
          },
          "buffer"_a, "block_ids"_a, "layer"_a)
      .def("close", &Leases::close);
}

}  // namespace npukit::python
