// Streaming the events of a Chrome trace.
#pragma once

#include "npukit/error.h"
#include "profile/read/discovery.h"

namespace npukit::profile {

// Strings and numbers alike are kept as their text, so that no digit is lost.
struct Event {
  std::string phase;
  std::string name;
  std::string category;
  std::string process;
  std::string thread;
  std::string id;
  std::optional<Nanoseconds> start;
  std::optional<Nanoseconds> duration;
  std::string others;  // Every other member, as JSON: `,"args":{...}`.

  // From the arguments.
  std::string given_name;  // Of a process or a thread.
  std::string task_type;
  std::string op_type;  // The rest are only in a trace that `npukit profile trace` wrote.
  std::string shapes;
  std::string listed_wait;
  std::string listed_transit;
};

// Metadata in which our own trace keeps what no slice shows. The argument "name" is a collective's
// name in the first, and a warning of a profile that is not complete in the second.
inline constexpr const char* kListedTimeEvent = "process_npukit_collective";
inline constexpr const char* kMissingEvent = "process_npukit_missing";

// Takes a bare array, or an object with "traceEvents", nested at most 64 deep. A file that is cut
// off gives its whole events, and a note. NotFound if it is empty.
Status read_events(const File& file, Notes& notes, const std::function<void(const Event&)>& visit);

// Current releases keep the device in the low bits of a process id.
inline constexpr std::uint64_t kDeviceBits = 31;

// Gives the kernels, collectives, host calls and steps among the events.
Status read_timeline(const File& file, Detail detail, Notes& notes, const Visit& visit);

// Appends UTF-8 `text` as a JSON string.
void append_quoted(std::string& json, std::string_view text);

}  // namespace npukit::profile
