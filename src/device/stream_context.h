// What the accelerator back ends share: copying on streams of our own.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "device/runtime.h"

namespace npukit::device {

using CopyStatus = tl::expected<void, CopyFailure>;

// Each copy in progress has a stream to itself. Streams are made on demand, and kept.
//
// A stream that will not stop is set aside, as is the pinned memory that it may write. So that they
// do not pile up, copies are refused once there are kMaxStuckStreams, until all of those stop.
class StreamContext : public Context {
 public:
  static constexpr std::size_t kMaxStuckStreams = 16;

  // The vendor's own context of the device, which the application shares.
  [[nodiscard]] void* handle() const { return handle_; }

  Status free_pinned_later(std::byte* memory) final;

  // The context must be current, and idle.
  void destroy_streams();

 protected:
  using Stream = void*;

  StreamContext(void* handle, bool has_batch_call) : handle_(handle), can_batch_(has_batch_call) {}

  // Lets `fill` queue work on a stream, and waits for whatever it has queued, even if it then
  // failed.
  CopyStatus on_stream(const std::function<CopyStatus(Stream)>& fill);
  CopyStatus enqueue_each(CopyKind kind, std::span<const Copy> copies, Stream stream);

  [[nodiscard]] bool can_batch() const { return can_batch_; }
  // For a batch call that has answered "not supported". One pointer can cause that, so the next
  // batch is tried all the same.
  void note_refusal(const Error& refusal);
  // `culprit` is as the batch call left it, which may be beyond the `count` of its copies.
  static CopyStatus batch_failed(Error error, std::size_t culprit, std::size_t count);

 private:
  virtual Result<Stream> create_stream() = 0;
  virtual void destroy_stream(Stream stream) = 0;
  virtual Status enqueue(CopyKind kind, const Copy& copy, Stream stream) = 0;
  virtual Status synchronize(Stream stream) = 0;
  // True if the stream's work has been discarded.
  virtual bool abort(Stream /*stream*/) { return false; }

  Result<Stream> take_stream();
  Status stop(Stream stream);
  Status reclaim_stuck();

  void* const handle_;
  const bool can_batch_;
  std::atomic<bool> was_refused_{false};
  std::mutex mutex_;
  std::vector<Stream> idle_;
  std::vector<Stream> stuck_;
  std::vector<std::byte*> memory_of_stuck_;
};

}  // namespace npukit::device
