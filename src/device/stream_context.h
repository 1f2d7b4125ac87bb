// What the accelerator back ends share: copying on streams of our own.
#pragma once

#include <mutex>
#include <vector>

#include "device/runtime.h"

namespace npukit::device {

using CopyStatus = tl::expected<void, CopyFailure>;

inline CopyStatus copy_failed(Error error, std::optional<std::size_t> culprit = {}) {
  return tl::unexpected(CopyFailure{std::move(error), culprit});
}

// Each copy in progress has a stream to itself. Streams are made on demand, and kept.
class StreamContext : public Context {
 public:
  // The context must be current, and idle.
  void destroy_streams();

 protected:
  using Stream = void*;

  // Lets `enqueue` fill a stream, and waits for whatever it has queued, even if it then failed.
  CopyStatus on_stream(const std::function<CopyStatus(Stream)>& enqueue);

 private:
  virtual Result<Stream> create_stream() = 0;
  virtual void destroy_stream(Stream stream) = 0;
  virtual Status synchronize(Stream stream) = 0;
  // True if the stream's work has been discarded.
  virtual bool abort(Stream /*stream*/) { return false; }

  Result<Stream> take_stream();

  std::mutex mutex_;
  std::vector<Stream> idle_;
};

}  // namespace npukit::device
