#include "device/stream_context.h"

#include <utility>

#include "base/errors.h"
#include "base/log.h"

namespace npukit::device {
namespace {

CopyStatus copy_failed(Error error, std::optional<std::size_t> culprit = {}) {
  return tl::unexpected(CopyFailure{std::move(error), culprit});
}

}  // namespace

Status StreamContext::free_pinned_later(std::byte* memory) {
  const std::scoped_lock lock(mutex_);
  memory_of_stuck_.push_back(memory);
  return {};
}

void StreamContext::destroy_streams() {
  const std::scoped_lock lock(mutex_);
  for (Stream stream : idle_) destroy_stream(stream);
  idle_.clear();
}

CopyStatus StreamContext::on_stream(const std::function<CopyStatus(Stream)>& fill) {
  const Result<Stream> stream = take_stream();
  if (!stream) return copy_failed(stream.error());
  CopyStatus queued = fill(*stream);

  Status waited = synchronize(*stream);
  if (waited) {
    const std::scoped_lock lock(mutex_);
    idle_.push_back(*stream);
    return queued;
  }
  // The copies cannot be trusted, but their buffers are free only once the stream has stopped.
  if (stop(*stream)) {
    destroy_stream(*stream);
    return copy_failed(waited.error());
  }
  const std::scoped_lock lock(mutex_);
  stuck_.push_back(*stream);
  waited.error().message += "; the device may still be copying";
  return tl::unexpected(CopyFailure{.error = waited.error(), .may_be_in_flight = true});
}

CopyStatus StreamContext::enqueue_each(CopyKind kind, std::span<const Copy> copies, Stream stream) {
  for (std::size_t i = 0; i < copies.size(); ++i) {
    const Status queued = enqueue(kind, copies[i], stream);
    if (!queued) return copy_failed(queued.error(), i);
  }
  return {};
}

void StreamContext::note_refusal(const Error& refusal) {
  if (!was_refused_.exchange(true)) {
    log(LogLevel::Info, "a batch is copied piece by piece: {}", refusal.message);
  }
}

CopyStatus StreamContext::batch_failed(Error error, std::size_t culprit, std::size_t count) {
  return copy_failed(std::move(error), culprit < count ? std::optional(culprit) : std::nullopt);
}

Result<StreamContext::Stream> StreamContext::take_stream() {
  {
    const std::scoped_lock lock(mutex_);
    if (stuck_.size() >= kMaxStuckStreams) NPUKIT_TRY(reclaim_stuck());
    if (!idle_.empty()) {
      Stream stream = idle_.back();
      idle_.pop_back();
      return stream;
    }
  }
  return create_stream();
}

Status StreamContext::stop(Stream stream) {
  Status waited = synchronize(stream);
  return waited || abort(stream) ? Status{} : waited;
}

// Under the lock. All or none, since any of the streams may write any of the memory.
Status StreamContext::reclaim_stuck() {
  for (Stream stream : stuck_) {
    if (const Status stopped = stop(stream); !stopped) {
      return fail(ErrorCode::Device,
                  "{} earlier copies have not stopped, so no more are started: {}", stuck_.size(),
                  stopped.error().message);
    }
  }
  for (Stream stream : std::exchange(stuck_, {})) destroy_stream(stream);
  for (std::byte* memory : std::exchange(memory_of_stuck_, {})) (void)free_pinned(memory);
  return {};
}

}  // namespace npukit::device
