#include "values.h"

#include <fmt/core.h>

#include "batch.h"
#include "keys.h"

namespace npukit::python {
namespace {

constexpr std::size_t kMaxRunsPerArray = std::size_t{1} << 22;
// DLPack's kDLExtDev, which is how PyTorch exports an NPU tensor.
constexpr int kExtensionDevice = 12;

bool is_list(nb::handle object) {
  return PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
}

// Arrays and tensors have __index__ too, but unlike numbers they have a length.
bool is_integer(PyObject* object) {
  return PyLong_Check(object) ||
         (PyIndex_Check(object) != 0 && PyObject_HasAttrString(object, "__len__") == 0);
}

bool is_address_pair(nb::handle object) {
  PyObject* pair = object.ptr();
  return PyTuple_Check(pair) && PyTuple_GET_SIZE(pair) == 2 &&
         is_integer(PyTuple_GET_ITEM(pair, 0)) && is_integer(PyTuple_GET_ITEM(pair, 1));
}

// In a struct format, "O" is a pointer to a Python object, and field names stand between colons.
bool format_has_objects(std::string_view format) {
  bool in_name = false;
  for (const char c : format) {
    if (c == ':') in_name = !in_name;
    if (c == 'O' && !in_name) return true;
  }
  return false;
}

bool holds_pointers(const Py_buffer& buffer) {
  const char* const format = buffer.format;
  if (format != nullptr && format_has_objects(format)) return true;
  nb::handle owner = buffer.obj;
  if (owner.is_valid() && PyMemoryView_Check(owner.ptr()))
    owner = PyMemoryView_GET_BASE(owner.ptr());
  if (!owner.is_valid()) return false;
  // Every ctypes object has a metaclass, and the usual buffers have none.
  if (!PyType_CheckExact(owner.type().ptr()) &&
      nb::cast<bool>(PythonFunction("npukit._buffers", "holds_pointers")(owner.type()))) {
    return true;
  }
  // NumPy gives some types no format, and shows the fields that a view leaves out as padding.
  if (format != nullptr && format[0] != 'T') return false;
  const nb::object type = nb::getattr(owner, "dtype", nb::none());
  return nb::getattr(type, "hasobject", nb::none()).is(nb::bool_(true));
}

// A tensor's __dlpack__ is Python code, which nanobind would run where no thread may be ended.
// If it fails, nanobind gets the tensor, and tries the older ways to export one.
nb::object export_tensor(nb::handle tensor, bool is_writable) {
  const PythonFunction method(tensor.attr("__dlpack__"));
  // Only a capsule with a version tells whether the memory is read-only, or can hold such memory.
  for (const bool with_version : {is_writable, true}) {
    try {
      return with_version ? method(nb::arg("max_version") = nb::make_tuple(1, 1)) : method();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      if (with_version) break;
    }
  }
  return nb::borrow(tensor);
}

Array array_of(const Py_buffer& buffer) {
  Array array{.address = reinterpret_cast<std::size_t>(buffer.buf),
              .element_size = static_cast<std::size_t>(buffer.itemsize),
              .axes = std::vector<Axis>(buffer.ndim),
              .is_read_only = buffer.readonly != 0};
  // ctypes gives no strides, which means row-major order.
  std::int64_t dense = buffer.itemsize;
  for (std::size_t i = array.axes.size(); i-- > 0; dense *= buffer.shape[i]) {
    array.axes[i] = {buffer.shape[i], buffer.strides != nullptr ? buffer.strides[i] : dense};
  }
  return array;
}

}  // namespace

std::size_t unsigned_from(nb::handle number) {
  nb::object index;
  if (!PyLong_Check(number.ptr())) {
    index = nb::steal(unless_exiting([number] { return PyNumber_Index(number.ptr()); }));
    if (!index.is_valid()) throw nb::python_error();
    number = index;
  }
  const std::size_t value = PyLong_AsSize_t(number.ptr());
  if (value == SIZE_MAX && PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    reject(fmt::format("{} cannot be an address or a size", nb::repr(number).c_str()));
  }
  return value;
}

void require_storage(nb::handle tensor, const Array& array) {
  if (!nb::hasattr(tensor, "untyped_storage")) return;
  const auto call = [](nb::handle object, const char* method) {
    return PythonFunction(object.attr(method))();
  };
  std::size_t end = (unsigned_from(call(tensor, "storage_offset")) + 1) * array.element_size;
  for (const Axis& axis : array.axes) {
    if (axis.length == 0) return;
    end += static_cast<std::size_t>((axis.length - 1) * axis.stride);
  }
  const std::size_t size = unsigned_from(call(call(tensor, "untyped_storage"), "nbytes"));
  if (size < end) {
    reject(fmt::format("a tensor needs {} bytes of its storage, which has been resized to {}", end,
                       size));
  }
}

nb::bytes bytes_of_size(std::uint64_t size) {
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
  if (bytes == nullptr) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes);
}

template <typename Item>
void Values<Item>::ReleaseBuffer::operator()(Py_buffer* buffer) const {
  PyBuffer_Release(buffer);
  std::default_delete<Py_buffer>()(buffer);
}

template <typename Item>
void Values<Item>::add(nb::handle value) {
  if (!is_list(value) || is_address_pair(value)) {
    end_value(add_part(value));
    return;
  }
  std::optional<Memory> memory;
  for (const nb::handle part : snapshot(value, "a value")) {
    const Memory place = add_part(part);
    memory = memory.value_or(place) == place ? place : Memory::Checked;
  }
  end_value(memory.value_or(Memory::Host));
}

template <typename Item>
Memory Values<Item>::add_part(nb::handle part) {
  if (PyObject_CheckBuffer(part.ptr()) != 0) {
    add_buffer(part);
    return Memory::Host;
  }
  if (is_address_pair(part)) {
    add_piece(unsigned_from(part[0]), unsigned_from(part[1]));
    return Memory::Auto;
  }
  if (nb::hasattr(part, "__dlpack__")) return add_tensor(part);
  throw nb::type_error(
      fmt::format("a value is a buffer, a tensor, an (address, size) tuple or a flat list of "
                  "those, not {}",
                  Py_TYPE(part.ptr())->tp_name)
          .c_str());
}

template <typename Item>
const Py_buffer& Values<Item>::borrow_buffer(nb::handle object) {
  auto requested = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), requested.get(), PyBUF_RECORDS_RO) != 0) {
    // NumPy has no format for some types, such as bfloat16, but still lends their bytes.
    PyErr_Clear();
    if (PyObject_GetBuffer(object.ptr(), requested.get(), PyBUF_STRIDES) != 0) {
      throw nb::python_error();
    }
  }
  std::unique_ptr<Py_buffer, ReleaseBuffer> held(requested.release());
  const Py_buffer& buffer = *buffers_.emplace_back(std::move(held));
  if (kWritable && buffer.readonly != 0) {
    reject(fmt::format("cannot read into a read-only {}", Py_TYPE(object.ptr())->tp_name));
  }
  if (holds_pointers(buffer)) {
    reject(
        "the buffer holds pointers, such as Python objects or StringDType, so it has no bytes to "
        "copy");
  }
  return buffer;
}

template <typename Item>
Array Values<Item>::hold_buffer(nb::handle object) {
  return array_of(borrow_buffer(object));
}

template <typename Item>
void Values<Item>::add_buffer(nb::handle object) {
  const Py_buffer& buffer = borrow_buffer(object);
  if (PyBuffer_IsContiguous(&buffer, 'C') != 0) {
    add_piece(reinterpret_cast<std::size_t>(buffer.buf), buffer.len);
  } else {
    add_array(array_of(buffer));
  }
}

template <typename Item>
Array Values<Item>::hold_tensor(nb::handle object) {
  Tensor tensor;
  if (!nb::try_cast(export_tensor(object, kWritable), tensor, false)) {
    reject(fmt::format("this {} does not lend {}memory through DLPack",
                       Py_TYPE(object.ptr())->tp_name, kWritable ? "writable " : ""));
  }
  const std::size_t bits = std::size_t{tensor.dtype().bits} * tensor.dtype().lanes;
  if (bits % 8 != 0) reject("a tensor's elements must be whole bytes: view it as uint8");
  std::vector<Axis> axes(tensor.ndim());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    axes[i] = {static_cast<std::int64_t>(tensor.shape(i)),
               tensor.stride(i) * static_cast<std::int64_t>(bits / 8)};
  }
  Array array{reinterpret_cast<std::size_t>(tensor.data()), bits / 8, std::move(axes), !kWritable};
  require_storage(object, array);

  const int type = tensor.device_type();
  if (type == nb::device::cuda::value || type == kExtensionDevice) {
    array.device = tensor.device_id();
  } else if (type != nb::device::cpu::value && type != nb::device::cuda_host::value) {
    reject(fmt::format("tensors on DLPack device type {} are not supported", type));
  }
  tensors_.push_back(std::move(tensor));
  return array;
}

template <typename Item>
Memory Values<Item>::add_tensor(nb::handle object) {
  Array array = hold_tensor(object);
  const bool is_on_host = !array.device;
  add_array(std::move(array));
  if (is_on_host) return Memory::Host;
  if (!stream_waits_.is_valid()) stream_waits_ = nb::dict();
  PythonFunction("npukit._streams", "note_queued_work")(object, stream_waits_);
  return Memory::Device;
}

template <typename Item>
void Values<Item>::wait_for_streams() const {
  if (stream_waits_.is_valid()) PythonFunction("npukit._streams", "wait_for")(stream_waits_);
}

template <typename Item>
void Values<Item>::add_array(Array array) {
  std::vector<Axis>& axes = array.axes;
  // The innermost axes that lie back to back make one run.
  auto run_size = static_cast<std::int64_t>(array.element_size);
  while (!axes.empty() && (axes.back().length == 1 || axes.back().stride == run_size)) {
    run_size *= axes.back().length;
    axes.pop_back();
  }
  double runs = run_size == 0 ? 0 : 1;
  for (const Axis& axis : axes) runs *= static_cast<double>(axis.length);
  if (runs > kMaxRunsPerArray) {
    reject(
        fmt::format("the array lies in {} separate runs, and the limit is {}: make it contiguous",
                    runs, kMaxRunsPerArray));
  }
  if (runs > 0) add_runs(array.address, run_size, axes);
}

template <typename Item>
void Values<Item>::add_runs(std::size_t address, std::size_t run_size, std::span<const Axis> axes) {
  if (axes.empty()) {
    add_piece(address, run_size);
    return;
  }
  for (std::int64_t i = 0; i < axes.front().length; ++i) {
    add_runs(address + i * axes.front().stride, run_size, axes.subspan(1));
  }
}

template <typename Item>
std::vector<Item> Values<Item>::items(std::span<const std::string_view> keys) const {
  std::vector<Item> result;
  result.reserve(keys.size());
  for (std::size_t i = 0; i < size(); ++i) result.push_back({keys[i], pieces(i), memory(i)});
  return result;
}

template class Values<PutItem>;
template class Values<GetItem>;

}  // namespace npukit::python
