#include "profile/record/span_ranges.h"

#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/span.h"

namespace npukit::profile {
namespace {

// Spans must not wait, so they share only atomics with the session.
Api calls;
const SpanSink* previous_sink = nullptr;
std::atomic<pid_t> recording_process{0};
std::atomic<bool> stamps_valid{false};
std::atomic<int> open_spans{0};

std::uint64_t begin(const char* name) {
  ++open_spans;
  if (void* const stamp = recording_process == getpid() ? calls.create_stamp() : nullptr) {
    const auto length = static_cast<std::uint32_t>(std::strlen(name));
    if (calls.name_stamp(stamp, name, length) == 0 && calls.push(stamp) == 0) {
      return reinterpret_cast<std::uintptr_t>(stamp);
    }
    calls.destroy_stamp(stamp);
  }
  --open_spans;
  return 0;
}

void end(const char* /*name*/, std::uint64_t stamp) {
  if (stamp == 0) return;
  if (stamps_valid) {
    calls.pop();
    calls.destroy_stamp(reinterpret_cast<void*>(stamp));
  }
  --open_spans;
}

constexpr SpanSink kRangeSink{begin, end};

}  // namespace

void start_span_ranges(const Api& api) {
  calls = api;
  stamps_valid = true;
  recording_process = getpid();
  previous_sink = span_sink.exchange(&kRangeSink);
}

void stop_span_ranges() {
  constexpr int kMaxMilliseconds = 2000;
  span_sink = previous_sink;
  recording_process = 0;
  for (int waited = 0; open_spans > 0 && waited < kMaxMilliseconds; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  stamps_valid = false;
}

}  // namespace npukit::profile
