// npukit.View: a pinned value behind Python's buffer protocol.
#include <unistd.h>

#include <array>
#include <cstring>

#include "calls.h"
#include "module.h"
#include "values.h"

namespace npukit::python {
namespace {

// What a memoryview or an array holds on to, so the pin lasts as long as they do.
struct PinnedPiece {
  std::shared_ptr<const View> view;
  ConstPiece piece;
};

class PythonView {
 public:
  explicit PythonView(View view) : view_(std::make_shared<View>(std::move(view))) {}

  [[nodiscard]] const View& get() const {
    if (!view_) raise(make_exception({ErrorCode::Closed, "the view has been released"}));
    if (process_ != getpid()) {
      raise(make_exception({ErrorCode::Closed, "a view is not valid in a forked child"}));
    }
    return *view_;
  }
  void release() { view_.reset(); }

  [[nodiscard]] nb::object exporter_of(ConstPiece piece) const {
    return nb::cast(PinnedPiece{view_, piece});
  }

  [[nodiscard]] nb::bytes copy() const {
    nb::bytes bytes = bytes_of_size(get().size());
    without_gil([view = view_, to = PyBytes_AS_STRING(bytes.ptr())]() mutable {
      for (const ConstPiece& piece : view->pieces()) {
        std::memcpy(to, piece.data, piece.size);
        to += piece.size;
      }
      return true;
    });
    return bytes;
  }

 private:
  std::shared_ptr<const View> view_;
  pid_t process_ = getpid();
};

int export_piece(PyObject* self, Py_buffer* buffer, int flags) {
  const ConstPiece piece = nb::inst_ptr<PinnedPiece>(self)->piece;
  return PyBuffer_FillInfo(buffer, self, const_cast<void*>(piece.data),
                           static_cast<Py_ssize_t>(piece.size), 1, flags);
}

int export_view(PyObject* self, Py_buffer* buffer, int flags) {
  buffer->obj = nullptr;
  if (!nb::inst_ready(self)) return PyErr_BadArgument() - 1;
  try {
    const PythonView& view = *nb::inst_ptr<PythonView>(self);
    const auto pieces = view.get().pieces();
    const nb::object exporter = pieces.size() == 1 ? view.exporter_of(pieces[0]) : view.copy();
    return PyObject_GetBuffer(exporter.ptr(), buffer, flags);
  } catch (nb::python_error& error) {
    error.restore();
    return -1;
  }
}

// There is nothing to do. But without this slot NumPy would keep the View instead of the buffer,
// and so lose the pin on release().
void release_buffer(PyObject* /*self*/, Py_buffer* /*buffer*/) {}

template <getbufferproc kExport>
nb::type_slots buffer_slots() {
  static std::array<PyType_Slot, 3> slots{
      {{Py_bf_getbuffer, reinterpret_cast<void*>(kExport)},
       {Py_bf_releasebuffer, reinterpret_cast<void*>(release_buffer)},
       {}}};
  return nb::type_slots(slots.data());
}

}  // namespace

nb::object wrap_view(View view) { return nb::cast(PythonView(std::move(view))); }

void bind_view(nb::module_& module) {
  const nb::class_<PinnedPiece> pinned(module, "_PinnedPiece", buffer_slots<export_piece>());
  nb::class_<PythonView>(module, "View", buffer_slots<export_view>(),
                         "A stored value, pinned and read in place.")
      .def_prop_ro(
          "pieces",
          [](const PythonView& self) {
            return to_list(self.get().pieces(), [&](ConstPiece piece) {
              return nb::steal(PyMemoryView_FromObject(self.exporter_of(piece).ptr()));
            });
          },
          "The value as read-only memoryviews of the pool. There is usually one.")
      .def("__len__", [](const PythonView& self) { return self.get().size(); })
      .def("tobytes", &PythonView::copy, "A copy of the value.")
      .def("release", &PythonView::release,
           "Ends the pin, once every memoryview and array made from this view has gone too.")
      .def("__enter__", [](nb::object self) { return self; })
      .def("__exit__", [](PythonView& self, const nb::args&) { self.release(); });
}

}  // namespace npukit::python
