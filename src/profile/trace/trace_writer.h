// Writing events in the form that Perfetto reads without loss.
#pragma once

#include <map>
#include <tuple>

#include "profile/read/timeline.h"

namespace npukit::profile {

// Times become numbers from a common origin, since viewers read them as doubles. Processes, threads
// and flows get small ids that are unique across sources.
class TraceWriter {
 public:
  TraceWriter(int descriptor, std::string name, Nanoseconds origin);

  // Events of different sources never share a track. `label` goes before its processes' names.
  void begin_source(std::string label);
  // Each lane of the event's thread becomes a thread.
  void add(const Event& event, std::size_t lane);
  Status finish();

 private:
  struct Track {
    std::size_t id = 0;
    std::string name;
  };

  // The low bits are left for a process's device, which the profiler keeps there.
  std::size_t new_track() { return ++last_track_ * (kDeviceBits + 1); }
  void name_tracks();
  void append_name(const char* kind, std::size_t process, std::size_t thread,
                   std::string_view name);
  void begin_event();

  int descriptor_;
  std::string name_;
  Nanoseconds origin_;
  std::string text_;
  Status status_;
  bool any_event_ = false;
  std::string label_;
  std::size_t last_track_ = 0;
  std::size_t last_flow_ = 0;
  std::map<std::string, Track> processes_;
  std::map<std::tuple<std::size_t, std::string, std::size_t>, Track> threads_;  // And by lane.
  std::map<std::pair<std::string, std::string>, std::size_t> flows_;
};

}  // namespace npukit::profile
