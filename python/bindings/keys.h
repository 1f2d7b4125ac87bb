// Keys from Python: bytes as they are, and str as UTF-8.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "module.h"

namespace npukit::python {

// The bytes of one key, valid for as long as both this and the Python object.
class Key {
 public:
  explicit Key(nb::handle key) : view_(read(key, encoded_)) {}
  operator std::string_view() const { return view_; }

  // `encoded` receives an object that the result depends on, if one had to be made.
  static std::string_view read(nb::handle key, nb::object& encoded) {
    PyObject* text = key.ptr();
    if (PyUnicode_Check(text) && PyUnicode_IS_COMPACT_ASCII(text)) [[likely]] {
      return {static_cast<const char*>(PyUnicode_DATA(text)),
              static_cast<std::size_t>(PyUnicode_GET_LENGTH(text))};
    }
    return read_other(key, encoded);
  }

 private:
  static std::string_view read_other(nb::handle key, nb::object& encoded);

  nb::object encoded_;
  std::string_view view_;
};

// The keys of a batch. They stay valid without the GIL, whatever happens to the caller's list.
class Keys {
 public:
  explicit Keys(nb::handle keys);

  operator std::span<const std::string_view>() const { return views_; }
  [[nodiscard]] const std::vector<std::string_view>& views() const { return views_; }
  [[nodiscard]] std::size_t size() const { return views_.size(); }

 private:
  nb::object snapshot_;
  std::vector<nb::object> encoded_;
  std::vector<std::string_view> views_;
};

// The str that gives this key again, even if the key is not UTF-8.
nb::object key_to_str(std::string_view key);

// An iterable's elements, which cannot change any more. Unlike Keys, it refuses a set, as `what`.
nb::tuple snapshot(nb::handle iterable, const char* what);

}  // namespace npukit::python
