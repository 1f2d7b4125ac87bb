#include "keys.h"

#include <fmt/core.h>

#include "calls.h"
#include "npukit/group.h"

namespace npukit::python {
namespace {

nb::tuple elements_of(nb::handle iterable, const char* what) {
  PyObject* object = iterable.ptr();
  if (PyUnicode_Check(object) || PyBytes_Check(object) ||
      (Py_TYPE(object)->tp_iter == nullptr && PySequence_Check(object) == 0)) {
    throw nb::type_error(
        fmt::format("{} must be a list, not {}", what, Py_TYPE(object)->tp_name).c_str());
  }
  PyObject* tuple = unless_exiting([object] { return PySequence_Tuple(object); });
  if (tuple == nullptr) throw nb::python_error();
  return nb::steal<nb::tuple>(tuple);
}

}  // namespace

std::string_view Key::read_other(nb::handle key, nb::object& encoded) {
  if (PyUnicode_Check(key.ptr())) {
    encoded = nb::steal(PyUnicode_AsEncodedString(key.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) throw nb::python_error();
    key = encoded;
  } else if (!PyBytes_Check(key.ptr())) {
    throw nb::type_error(
        fmt::format("a key is str or bytes, not {}", Py_TYPE(key.ptr())->tp_name).c_str());
  }
  return {PyBytes_AS_STRING(key.ptr()), static_cast<std::size_t>(PyBytes_GET_SIZE(key.ptr()))};
}

Keys::Keys(nb::handle keys) : snapshot_(elements_of(keys, "keys")) {
  views_.resize(PyTuple_GET_SIZE(snapshot_.ptr()));
  nb::object encoded;
  for (std::size_t i = 0; i < views_.size(); ++i) {
    views_[i] = Key::read(PyTuple_GET_ITEM(snapshot_.ptr(), i), encoded);
    if (encoded.is_valid()) encoded_.push_back(std::move(encoded));
  }
}

nb::object key_to_str(std::string_view key) {
  PyObject* text =
      PyUnicode_DecodeUTF8(key.data(), static_cast<Py_ssize_t>(key.size()), "surrogateescape");
  if (text == nullptr) throw nb::python_error();
  return nb::steal(text);
}

nb::tuple snapshot(nb::handle iterable, const char* what) {
  if (PyAnySet_Check(iterable.ptr())) {
    throw nb::type_error(fmt::format("{} must be a list, not {}, which has no order", what,
                                     Py_TYPE(iterable.ptr())->tp_name)
                             .c_str());
  }
  return elements_of(iterable, what);
}

void bind_groups(nb::module_& module) {
  module.attr("MAX_GROUP_SIZE") = kMaxGroupSize;
  module.attr("GROUP_TAG_BYTES") = kGroupTagBytes;
  module.def(
      "group_keys",
      [](nb::handle name, std::int64_t size) {
        nb::list keys;
        const bool is_text = PyUnicode_Check(name.ptr()) != 0;
        for (const std::string& key :
             unwrap(group_keys(Key(name), std::max<std::int64_t>(size, 0)))) {
          keys.append(is_text ? key_to_str(key) : nb::bytes(key.data(), key.size()));
        }
        return keys;
      },
      "name"_a, "size"_a,
      "The keys of a group of 1 to 64 values that are stored and read together, such as the "
      "ranks' shards of one block. A cluster's directory has one record for all that a host holds "
      "of them.");
}

}  // namespace npukit::python
