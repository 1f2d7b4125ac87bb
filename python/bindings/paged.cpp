// npukit.PagedBuffer, and the calls of npukit.Store that take one.
#include "paged.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "batch.h"
#include "gather.h"
#include "keys.h"
#include "store/paged_layout.h"
#include "store_handle.h"

namespace npukit::python {
namespace {

using namespace nb::literals;

// The arguments of a call, which stay valid without the GIL.
struct BlockBatch {
  BlockBatch(nb::handle key_list, nb::handle buffer, nb::handle id_list, store::Direction direction)
      : keys(snapshot(key_list, "keys")) {
    const nb::tuple ids = block_id_list(id_list);
    require_one_each(keys.size(), ids.size(), "block ids");
    blocks.reserve(ids.size());
    if (PyList_Check(buffer.ptr()) || PyTuple_Check(buffer.ptr())) {
      const nb::tuple each = snapshot(buffer, "buffers");
      // A list of layers is the likely mistake, and its type says more than its length.
      if (!each.empty()) buffers.add(each[0]);
      require_one_each(keys.size(), each.size(), "buffers");
      for (std::size_t i = 0; i < each.size(); ++i) {
        blocks.push_back({buffers.add(each[i]), block_id_from(ids[i])});
      }
    } else {
      const PagedBuffer& only = buffers.add(buffer);
      for (const nb::handle id : ids) blocks.push_back({only, block_id_from(id)});
    }
    unwrap(store::check_blocks(keys.size(), blocks, direction));
  }

  Keys keys;
  HeldBuffers buffers;
  std::vector<Block> blocks;
};

// run(store, keys, blocks) gives the items' results. The job keeps the store open until it has run.
template <typename Run>
Job blocks_job(const StoreHandle& self, nb::handle keys, nb::handle buffer, nb::handle ids,
               store::Direction direction, Run run) {
  const auto batch = std::make_shared<const BlockBatch>(keys, buffer, ids, direction);
  return {[batch, direction, run, store = self.shared()]() mutable -> nb::object {
    batch->buffers.wait_for_streams();
    const std::vector<Status> results =
        is_gathered(batch->buffers) ? copy_gathered(std::move(store), batch->keys, batch->buffers,
                                                    batch->blocks, direction, run)
                                    : without_gil([&] {
                                        const std::shared_ptr<Store> held = std::move(store);
                                        return run(*held, batch->keys, batch->blocks);
                                      });
    const nb::list hits = batch_results(results, hit);
    return direction == store::Direction::FromPool ? nb::object(hits) : nb::none();
  }};
}

Job put_blocks_job(const StoreHandle& self, nb::handle keys, nb::handle buffer, nb::handle ids,
                   std::uint32_t replicas, std::vector<std::uint32_t> preferred_ranks) {
  return blocks_job(self, keys, buffer, ids, store::Direction::ToPool,
                    [placement = Placement{replicas, std::move(preferred_ranks)}](
                        Store& store, KeyViews views, std::span<const Block> blocks) {
                      return store.put_blocks(views, blocks, placement);
                    });
}

Job get_blocks_job(const StoreHandle& self, nb::handle keys, nb::handle buffer, nb::handle ids) {
  return blocks_job(self, keys, buffer, ids, store::Direction::FromPool,
                    [](Store& store, KeyViews views, std::span<const Block> blocks) {
                      return store.get_blocks(views, blocks);
                    });
}

Array strided_array(nb::handle layer) {
  Array array{.address = unsigned_from(layer.attr("address")),
              .element_size = unsigned_from(layer.attr("element_size")),
              .device = nb::cast<std::optional<int>>(layer.attr("device"))};
  for (const nb::handle axis : layer.attr("axes")) {
    array.axes.push_back({nb::cast<std::int64_t>(axis[0]), nb::cast<std::int64_t>(axis[1])});
  }
  require_storage(layer.attr("tensor"), array);
  return array;
}

std::string place_of(std::optional<int> device) {
  return device ? fmt::format("device {}", *device) : "the host";
}

}  // namespace

BufferHandle::BufferHandle(nb::handle layers, bool ask_runtime, nb::object queued)
    : layers_(snapshot(layers, "layers")),
      queued_(std::move(queued)),
      buffer_(describe(ask_runtime)) {}

PagedBuffer BufferHandle::describe(bool ask_runtime) {
  std::vector<PagedLayer> layers;
  std::optional<int> device;
  for (const nb::handle layer : layers_) {
    Array array = hold(layer);
    if (layers.empty()) device = array.device;
    if (array.device != device) {
      reject(fmt::format("layer {} is on {}, but layer 0 is on {}", layers.size(),
                         place_of(array.device), place_of(device)));
    }
    if (!array.axes.empty())
      array.axes.push_back({static_cast<std::int64_t>(array.element_size), 1});
    layers.push_back(
        {reinterpret_cast<void*>(array.address), std::move(array.axes), array.is_read_only});
  }
  const Memory known = device ? Memory::Device : Memory::Host;
  return unwrap(PagedBuffer::describe(layers, ask_runtime ? Memory::Auto : known));
}

Array BufferHandle::hold(nb::handle layer) {
  if (PyObject_CheckBuffer(layer.ptr()) != 0) return readable_.hold_buffer(layer);
  if (layer.type().is(nb::module_::import_("npukit.paged").attr("_Strided"))) {
    return strided_array(layer);
  }
  if (!nb::hasattr(layer, "__dlpack__")) {
    throw nb::type_error(
        fmt::format("a layer is an array or a tensor, not {}", Py_TYPE(layer.ptr())->tp_name)
            .c_str());
  }
  try {
    return writable_.hold_tensor(layer);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    return readable_.hold_tensor(layer);
  }
}

const PagedBuffer& HeldBuffers::add(nb::handle object, LayerRange layers) {
  // A call has few different ones.
  for (std::size_t i = 0; i < objects_.size(); ++i) {
    if (objects_[i].is(object)) return *buffers_[i];
  }
  const BufferHandle* handle = nullptr;
  if (!nb::try_cast(object, handle) || handle == nullptr) {
    throw nb::type_error(fmt::format("a buffer must be an npukit.PagedBuffer, not {}",
                                     Py_TYPE(object.ptr())->tp_name)
                             .c_str());
  }
  PythonFunction(object.attr("_require_unmoved"))(layers.first, layers.count);
  if (!handle->queued().is_none()) {
    PythonFunction("npukit._streams", "note_queued_work")(handle->queued(), stream_waits_);
  }
  objects_.push_back(nb::borrow(object));
  return *buffers_.emplace_back(&handle->buffer());
}

void HeldBuffers::wait_for_streams() const {
  if (!stream_waits_.empty()) PythonFunction("npukit._streams", "wait_for")(stream_waits_);
}

nb::tuple block_id_list(nb::handle ids) {
  if (PyList_Check(ids.ptr()) || !nb::hasattr(ids, "tolist")) return snapshot(ids, "block ids");
  return snapshot(PythonFunction(ids.attr("tolist"))(), "block ids");
}

BlockId block_id_from(nb::handle id) {
  // A list of bools is a mask, and would name only blocks 0 and 1.
  if (PyBool_Check(id.ptr()) || PyIndex_Check(id.ptr()) == 0) {
    throw nb::type_error(
        fmt::format("a block id is an integer, not {}", Py_TYPE(id.ptr())->tp_name).c_str());
  }
  int overflow = 0;
  const BlockId value =
      unless_exiting([&] { return PyLong_AsLongLongAndOverflow(id.ptr(), &overflow); });
  if (overflow != 0) reject(fmt::format("block id {} is out of range", nb::repr(id).c_str()));
  if (value == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return value;
}

void bind_paged(nb::module_& module, nb::class_<StoreHandle>& type) {
  nb::class_<BufferHandle>(module, "BufferHandle")
      .def(nb::init<nb::handle, bool, nb::object>(), "layers"_a, "ask_runtime"_a, "queued"_a.none())
      .def_prop_ro("num_blocks",
                   [](const BufferHandle& self) { return self.buffer().num_blocks(); })
      .def_prop_ro(
          "block_bytes", [](const BufferHandle& self) { return self.buffer().block_bytes(); },
          "The size of a value, which is one block of each layer.");
  type.def("put_blocks", at_once(put_blocks_job), "keys"_a, "buffer"_a, "block_ids"_a,
           nb::kw_only(), "replicas"_a = 1, "preferred_ranks"_a = nb::tuple(),
           "put_batch from blocks of a PagedBuffer, or of a list with one for each key.")
      .def("put_blocks_async", in_background("save", put_blocks_job), "keys"_a, "buffer"_a,
           "block_ids"_a, nb::kw_only(), "replicas"_a = 1, "preferred_ranks"_a = nb::tuple(),
           "put_blocks in the background.")
      .def("get_blocks", at_once(get_blocks_job), "keys"_a, "buffer"_a, "block_ids"_a,
           "get_into_batch into blocks of a PagedBuffer, or of a list with one for each key.")
      .def("get_blocks_async", in_background("load", get_blocks_job), "keys"_a, "buffer"_a,
           "block_ids"_a, "get_blocks in the background.");
}

}  // namespace npukit::python
