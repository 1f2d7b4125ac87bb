#include "cli/snapshot/display.h"

#include <fmt/core.h>

#include "snapshot/bytes.h"
#include "snapshot/findings.h"

namespace npukit::cli::snapshots {

using namespace npukit::snapshot;

Json with_host_apart(const Json& devices) {
  Json report = {{"devices", Json::array()}};
  for (const Json& device : devices) {
    if (device["device"] == kHost) {
      report["host"] = device;
    } else {
      report["devices"].push_back(device);
    }
  }
  return report;
}

std::string title_of(const Json& device) {
  return device["device"] == kHost ? "Pinned host memory" : "Device " + device["device"].dump();
}

void print_devices(const Json& devices, bool json, const std::function<void(const Json&)>& print) {
  if (json) return print_json(with_host_apart(devices));
  if (devices.empty()) {
    fmt::print(
        "The snapshot has no segments and no events on any device. To record history,\n"
        "call torch_npu.npu.memory._record_memory_history() (or torch.cuda's) before the work "
        "starts.\n");
  }
  for (const Json& device : devices) {
    if (&device != &devices.front()) fmt::print("\n");
    print(device);
    for (const Json& note : device.value("notes", Json::array()))
      fmt::print("Note: {}\n", shown(note));
  }
}

void print_frames(const Json& frames) {
  std::vector<Frame> stack;
  for (const Json& frame : frames) stack.push_back(Frame::from_dict(frame));
  const bool has_python = std::ranges::any_of(stack, is_python);
  for (const Frame& frame : stack) {
    if (is_python(frame) || !has_python) fmt::print("      {}\n", shown(frame.text()));
  }
}

std::string shown(const Json& text) {
  return printable(text.get_ref<const std::string&>(), "\\");  // Windows paths have backslashes.
}

std::string bytes_at(const Json& object, const char* key) {
  return object[key].is_null() ? "unknown" : format_bytes(object[key].get<std::int64_t>());
}

}  // namespace npukit::cli::snapshots
