#include "hold/visible_devices.h"

#include "base/environment.h"
#include "base/text.h"

namespace npukit::hold {
namespace {

const char* variable_of(std::string_view runtime) {
  return runtime == "ascend" ? "ASCEND_RT_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES";
}

}  // namespace

std::string host_device(std::string_view runtime, int device) {
  const auto visible = runtime == "host" ? std::nullopt : environment(variable_of(runtime));
  if (!visible) return std::to_string(device);
  const auto items = split(*visible, ',');
  const auto index = static_cast<std::size_t>(device);
  return index < items.size() ? std::string(trim(items[index])) : "none";
}

std::map<std::string, std::string> environment_showing(std::string_view runtime,
                                                       std::span<const int> devices) {
  if (runtime == "host") return {};
  std::string list;
  for (const int device : devices) {
    if (!list.empty()) list += ',';
    list += host_device(runtime, device);
  }
  return {{variable_of(runtime), list}};
}

}  // namespace npukit::hold
