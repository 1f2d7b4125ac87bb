// A PagedBuffer as Python holds it. npukit.paged derives the public class from it.
#pragma once

#include "npukit/paged.h"
#include "values.h"

namespace npukit::python {

class BufferHandle {
 public:
  // A layer is a buffer, a DLPack tensor or an `npukit.paged._Strided`. Copies wait for the work
  // that is queued on the stream of `queued`, unless that is None.
  BufferHandle(nb::handle layers, bool ask_runtime, nb::object queued);
  BufferHandle(const BufferHandle&) = delete;
  BufferHandle& operator=(const BufferHandle&) = delete;

  [[nodiscard]] const PagedBuffer& buffer() const { return buffer_; }
  [[nodiscard]] nb::handle queued() const { return queued_; }

 private:
  PagedBuffer describe(bool ask_runtime);
  Array hold(nb::handle layer);

  nb::tuple layers_;
  nb::object queued_;
  Values<PutItem> readable_;
  Values<GetItem> writable_;
  PagedBuffer buffer_;
};

// The buffers of one call, which it keeps alive. It needs the GIL.
class HeldBuffers {
 public:
  // Raises for anything but a PagedBuffer whose `layers` are where they were described.
  const PagedBuffer& add(nb::handle object, LayerRange layers = {0, SIZE_MAX});
  // Returns when the kernels that were queued before add() have run.
  void wait_for_streams() const;
  [[nodiscard]] const std::vector<nb::object>& objects() const { return objects_; }

 private:
  std::vector<nb::object> objects_;
  std::vector<const PagedBuffer*> buffers_;
  nb::dict stream_waits_;
};

// From a list, a range, or an array or tensor of integers.
nb::tuple block_id_list(nb::handle ids);
BlockId block_id_from(nb::handle id);

}  // namespace npukit::python
