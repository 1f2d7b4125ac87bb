#include "topology/dcmi_library.h"

#include <dlfcn.h>

namespace npukit::topology {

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

Result<void*> Dcmi::find(const char* name) const {
  if (void* const function = dlsym(handle_, name)) return function;
  return fail(ErrorCode::Unsupported, "libdcmi.so has no {}", name);
}

}  // namespace npukit::topology
