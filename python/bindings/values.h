// Values from Python, as lists of pieces: buffers, DLPack tensors and raw addresses.
#pragma once

#include <nanobind/ndarray.h>

#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "module.h"
#include "npukit/paged.h"

namespace npukit::python {

// An address or a size: any integer from 0 to 2^64 - 1.
std::size_t unsigned_from(nb::handle number);

// A bytes object that is still to be filled.
nb::bytes bytes_of_size(std::uint64_t size);

// Where the elements of a buffer or a tensor lie.
struct Array {
  std::size_t address = 0;
  std::size_t element_size = 1;
  std::vector<Axis> axes;
  bool is_read_only = false;
  std::optional<int> device;
};

// torch lets a storage shrink under its tensors. This raises if `array` is such a tensor's.
void require_storage(nb::handle tensor, const Array& array);

// The values of one batch of PutItems or GetItems. It keeps their memory in place while it lives,
// and needs the GIL to be built and destroyed.
template <typename Item>
class Values {
 public:
  static constexpr bool kWritable = std::is_same_v<Item, GetItem>;
  using AnyPiece = std::conditional_t<kWritable, Piece, ConstPiece>;

  // A buffer, a tensor, an (address, size) pair, or a list of those. An array that is not
  // contiguous gives its elements in row-major order.
  void add(nb::handle value);

  // These keep an array's memory in place, and add no piece.
  Array hold_buffer(nb::handle object);
  Array hold_tensor(nb::handle object);

  // Needs the GIL. Returns when the kernels that were queued before add() have run.
  void wait_for_streams() const;

  // Or piece by piece.
  void add_piece(std::size_t address, std::size_t size) {
    pieces_.push_back({reinterpret_cast<void*>(address), size});
  }
  void end_value(Memory memory) { values_.push_back({pieces_.size(), memory}); }

  [[nodiscard]] std::size_t size() const { return values_.size(); }
  [[nodiscard]] std::span<const AnyPiece> pieces(std::size_t value) const {
    return std::span(pieces_)
        .first(values_[value].end)
        .subspan(value == 0 ? 0 : values_[value - 1].end);
  }
  [[nodiscard]] Memory memory(std::size_t value) const { return values_[value].memory; }
  // There is one key for each value.
  [[nodiscard]] std::vector<Item> items(std::span<const std::string_view> keys) const;

 private:
  using Tensor = std::conditional_t<kWritable, nb::ndarray<>, nb::ndarray<nb::ro>>;

  struct Value {
    std::size_t end;  // In pieces_.
    Memory memory;
  };
  struct ReleaseBuffer {
    void operator()(Py_buffer* buffer) const;
  };

  Memory add_part(nb::handle part);
  const Py_buffer& borrow_buffer(nb::handle object);
  void add_buffer(nb::handle object);
  Memory add_tensor(nb::handle object);
  void add_array(Array array);
  void add_runs(std::size_t address, std::size_t run_size, std::span<const Axis> axes);

  std::vector<AnyPiece> pieces_;
  std::vector<Value> values_;
  std::vector<std::unique_ptr<Py_buffer, ReleaseBuffer>> buffers_;
  std::vector<Tensor> tensors_;
  nb::object stream_waits_;  // A dict, from the first tensor on a device.
};

extern template class Values<PutItem>;
extern template class Values<GetItem>;

}  // namespace npukit::python
