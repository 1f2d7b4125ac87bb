#include <algorithm>
#include <map>
#include <set>

#include "base/errors.h"
#include "base/text.h"
#include "profile/read/timeline.h"

namespace npukit::profile {
namespace {

// Current releases keep the device in the low bits of a process id.
constexpr std::uint64_t kDeviceBits = 31;

// Which processes and threads hold what. Their names may come after their events.
struct Tracks {
  std::set<std::string> hardware;
  std::set<std::string> communication;
  std::set<std::string> host;
  std::set<std::pair<std::string, std::string>> collective_threads;

  void learn(const Event& event) {
    if (event.phase != "M") return;
    const std::string& name = event.given_name;
    if (event.name == "process_name") {
      if (name == "Ascend Hardware") hardware.insert(event.process);
      if (name == "CANN") host.insert(event.process);
      if (is_communication(name)) communication.insert(event.process);
    } else if (event.name == "thread_name" && name.find("Communication") != std::string::npos) {
      collective_threads.emplace(event.process, event.thread);
    }
  }

  [[nodiscard]] std::optional<Entry> entry_of(const Event& event) const {
    if (event.phase != "X" || event.duration.value_or(-1) < 0) return std::nullopt;
    Entry entry{.name = event.name,
                .stream = event.thread,
                .start = event.start.value_or(-1) >= 0 ? event.start : std::nullopt,
                .time = *event.duration,
                .longest = *event.duration};
    if (host.contains(event.process)) {
      const std::size_t mark = entry.name.find('@');  // As in "AscendCL@aclrtMemcpy".
      entry.content = Content::HostCalls;
      entry.core = entry.name.substr(0, mark == std::string_view::npos ? 0 : mark);
      entry.name.remove_prefix(mark + 1);
      return entry;
    }
    // In a file that is cut off before the names, only the hardware's events have a task type.
    if ((hardware.empty() || hardware.contains(event.process)) && is_kernel(event.task_type)) {
      entry.core = event.task_type;
    } else if (communication.contains(event.process) &&
               collective_threads.contains({event.process, event.thread})) {
      entry.core = "COMMUNICATION";
    } else {
      return std::nullopt;
    }
    if (hardware.size() > 1) {
      entry.device = parse_integer<std::uint64_t>(event.process).value_or(0) & kDeviceBits;
    }
    return entry;
  }
};

}  // namespace

Status read_timeline(const std::string& path, Notes& notes, const Visit& visit) {
  Tracks tracks;
  NPUKIT_TRY(read_events(path, notes, [&](const Event& event) { tracks.learn(event); }));
  return read_events(path, notes, [&](const Event& event) {
    if (const auto entry = tracks.entry_of(event)) visit(*entry);
  });
}

}  // namespace npukit::profile
