#include "device/stream_context.h"

namespace npukit::device {

void StreamContext::destroy_streams() {
  const std::scoped_lock lock(mutex_);
  for (Stream stream : idle_) destroy_stream(stream);
  idle_.clear();
}

CopyStatus StreamContext::on_stream(const std::function<CopyStatus(Stream)>& enqueue) {
  const Result<Stream> stream = take_stream();
  if (!stream) return copy_failed(stream.error());
  CopyStatus queued = enqueue(*stream);

  if (const Status waited = synchronize(*stream); !waited) {
    // The copies cannot be trusted, but their buffers are free only once the stream has stopped.
    // A stream that will not stop is abandoned.
    const bool stopped = synchronize(*stream) || abort(*stream);
    if (stopped) destroy_stream(*stream);
    CopyFailure failure{.error = waited.error(), .may_be_in_flight = !stopped};
    if (!stopped) failure.error.message += "; the device may still be copying";
    return tl::unexpected(std::move(failure));
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(*stream);
  return queued;
}

Result<StreamContext::Stream> StreamContext::take_stream() {
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    Stream stream = idle_.back();
    idle_.pop_back();
    return stream;
  }
  return create_stream();
}

}  // namespace npukit::device
