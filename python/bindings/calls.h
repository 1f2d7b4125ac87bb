// Calling the library from Python: the GIL, a store's lifetime, and errors as exceptions.
#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>

#include "module.h"

namespace npukit::python {

// The instance of the matching class in npukit.errors.
nb::object make_exception(const Error& error);
[[noreturn]] void raise(nb::handle exception);

template <typename T>
T unwrap(Result<T> result) {
  if (!result) raise(make_exception(result.error()));
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

// Never returns if the interpreter is shutting down.
void retake_gil(PyThreadState* thread);

// `action` must return a value, and touch no Python object.
template <typename Action>
auto without_gil(Action action) {
  std::optional<decltype(action())> result;
  std::exception_ptr failure;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    result.emplace(action());
  } catch (...) {
    failure = std::current_exception();
  }
  retake_gil(thread);
  if (failure) std::rethrow_exception(failure);
  return std::move(*result);
}

// A Store that one thread may close while others are still in calls to it. The GIL guards it.
class StoreHandle {
 public:
  explicit StoreHandle(std::shared_ptr<Store> store = {});
  StoreHandle(const StoreHandle&) = delete;
  StoreHandle& operator=(const StoreHandle&) = delete;
  ~StoreHandle();

  // At exit, so that a pool goes with its last client even if nobody closed it.
  static void close_all();
  void close();
  void share(const StoreHandle& other) { store_ = other.store_; }
  [[nodiscard]] bool is_open() const { return store_ != nullptr; }

  // For calls that cannot wait and take less time than handing over the GIL. Raises if closed.
  [[nodiscard]] Store& quick() const;

  // Runs action(store) without the GIL. Raises if closed.
  template <typename Action>
  auto call(Action action) const {
    (void)quick();
    std::shared_ptr<Store> store = store_;
    return without_gil([&] {
      const std::shared_ptr<Store> held = std::move(store);
      return action(*held);
    });
  }

  // Values as new bytes objects.
  [[nodiscard]] Result<nb::bytes> get_bytes(std::string_view key) const;
  [[nodiscard]] std::vector<Result<nb::bytes>> get_bytes(
      std::span<const std::string_view> keys) const;

 private:
  std::shared_ptr<Store> store_;
};

// A list of convert(element) for each element.
template <typename Range, typename Convert>
nb::list to_list(const Range& range, Convert convert) {
  auto list = nb::steal<nb::list>(PyList_New(static_cast<Py_ssize_t>(range.size())));
  if (!list.is_valid()) throw nb::python_error();
  Py_ssize_t at = 0;
  for (const auto& element : range) {
    PyList_SET_ITEM(list.ptr(), at++, nb::cast(convert(element)).release().ptr());
  }
  return list;
}

}  // namespace npukit::python
