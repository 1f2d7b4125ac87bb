#include "hold/visible_devices.h"

#include "base/environment.h"
#include "base/errors.h"
#include "base/text.h"
#include "topology/visible_devices.h"

namespace npukit::hold {
namespace {

const char* variable_of(std::string_view runtime) {
  return runtime == "ascend" ? topology::kVisibleDevicesVariable : "CUDA_VISIBLE_DEVICES";
}

}  // namespace

Status check_visible_devices(std::string_view runtime, std::optional<int> device_count) {
  if (runtime != "ascend") return {};
  NPUKIT_ASSIGN(const std::vector<int> ids,
                topology::parse_visible_devices(environment(variable_of(runtime)).value_or("")));
  if (!device_count || *device_count >= std::ssize(ids)) return {};
  return fail(ErrorCode::InvalidArgument, "{}: there is no device {} on this host",
              variable_of(runtime), ids[*device_count]);
}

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
