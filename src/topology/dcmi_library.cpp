#include "topology/dcmi_library.h"

#include <dlfcn.h>

#include "base/text.h"

namespace npukit::topology {
namespace {

template <typename... Ids>
std::string ask_affinity(const Dcmi& dcmi, const char* name, Ids... ids) {
  std::array<char, 256> text{};  // The driver writes up to 32 bytes.
  int length = text.size() - 1;
  return dcmi.call(name, ids..., text.data(), &length) ? std::string(trim(text.data())) : "";
}

}  // namespace

std::string PcieInfo::address() const {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, slot, function);
}

Result<Dcmi> Dcmi::load() {
  for (const char* path : {"libdcmi.so", "/usr/local/dcmi/libdcmi.so",
                           "/usr/local/Ascend/driver/lib64/driver/libdcmi.so"}) {
    if (auto dcmi = load(path)) return dcmi;
  }
  return fail(ErrorCode::NotFound, "cannot load libdcmi.so");
}

Result<Dcmi> Dcmi::load(const std::string& path) {
  if (void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return Dcmi(handle);
  return fail(ErrorCode::NotFound, "cannot load {}: {}", path, dlerror());
}

Result<PcieInfo> Dcmi::pcie_info(int card, int chip) const {
  PcieInfo info{};
  NPUKIT_TRY(call("dcmi_get_device_pcie_info_v2", card, chip, &info));
  return info;
}

std::string Dcmi::affinity(int card, int chip) const {
  return ask_affinity(*this, "dcmi_get_affinity_cpu_info_by_device_id", card, chip);
}

Result<PcieInfo> Dcmi::pcie_info_of_950(int device) const {
  PcieInfo info{};
  NPUKIT_TRY(call("dcmiv2_get_device_pcie_info", device, &info));
  return info;
}

std::string Dcmi::affinity_of_950(int device) const {
  // Drivers export the call under either name.
  constexpr const char* kName = "dcmiv2_get_affinity_cpu_info_by_dev_id";
  return ask_affinity(*this, find(kName) ? kName : "dcmiv2_get_affinity_cpu_info_by_device_id",
                      device);
}

Result<void*> Dcmi::find(const char* name) const {
  if (void* const function = dlsym(handle_, name)) return function;
  return fail(ErrorCode::Unsupported, "libdcmi.so has no {}", name);
}

}  // namespace npukit::topology
