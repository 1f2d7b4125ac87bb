// Named stretches of the library's own work, for profiles. They are off until a sink is set.
//
// NPUKIT_SPANS sets one when the library is loaded: "ascend" makes them mstx ranges, and any other
// value names a folder, where the process leaves a Chrome trace when it exits.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "npukit/error.h"

namespace npukit {

// Spans run under the pool's writer lock, so a sink must not wait or write files. It is never
// destroyed. `end` gets what `begin` returned, on the same thread.
struct SpanSink {
  std::uint64_t (*begin)(const char* name);
  void (*end)(const char* name, std::uint64_t token);
};

// Each Python extension has its own copy of this library. An exported inline variable is a "unique"
// symbol, which the dynamic linker shares between them even so. Rename it if SpanSink changes.
[[gnu::visibility("default")]] inline std::atomic<const SpanSink*> span_sink{nullptr};

inline bool spans_are_on() { return span_sink.load(std::memory_order_relaxed) != nullptr; }

class Span {
 public:
  // `name` is a literal that needs no escaping in JSON.
  explicit Span(const char* name) : sink_(span_sink.load(std::memory_order_acquire)), name_(name) {
    if (sink_ != nullptr) [[unlikely]] {
      token_ = begin(*sink_, name);
    }
  }
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (sink_ != nullptr) [[unlikely]] {
      sink_->end(name_, token_);
    }
  }

 private:
  // Not inline, so that whoever has a span also links the code that reads NPUKIT_SPANS.
  [[gnu::cold]] static std::uint64_t begin(const SpanSink& sink, const char* name);

  const SpanSink* sink_;
  const char* name_;
  std::uint64_t token_ = 0;
};

// A span around one short call. While spans are off it tests once, where a Span tests twice.
template <typename Action>
auto in_span(const char* name, Action action) {
  if (spans_are_on()) [[unlikely]] {
    const Span span(name);
    return action();
  }
  return action();
}

// Keeps the first 2^20 spans in memory. Busy if spans are on already.
Status start_span_trace();
// Switches them off, and writes those kept as a Chrome trace.
Status finish_span_trace(const std::string& path);

}  // namespace npukit
