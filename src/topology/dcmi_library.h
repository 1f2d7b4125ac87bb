// Calling the driver's management library, libdcmi.so.
#pragma once

#include <array>
#include <string>

#include "base/errors.h"

namespace npukit::topology {

struct PcieInfo {
  unsigned vendor, subsystem_vendor, product, subsystem_product;
  int domain;
  unsigned bus, slot, function;
  std::array<unsigned char, 32> reserved;

  // Such as "0000:c1:00.0".
  [[nodiscard]] std::string address() const;
};
static_assert(sizeof(PcieInfo) == 64);

// The library is never unloaded: it may have started threads.
class Dcmi {
 public:
  // From the dynamic linker's places, else from the driver's usual ones.
  static Result<Dcmi> load();
  static Result<Dcmi> load(const std::string& path);

  // The arguments' types must be exactly the function's. Symbols vary by driver.
  template <typename... Arguments>
  Status call(const char* name, Arguments... arguments) const {
    NPUKIT_ASSIGN(void* const function, find(name));
    const int code = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (code != 0) return fail(ErrorCode::Device, "{} failed with error {}", name, code);
    return {};
  }

  // These need dcmi_init. An affinity is a list of CPUs, and is empty if the driver tells none.
  [[nodiscard]] Result<PcieInfo> pcie_info(int card, int chip) const;
  [[nodiscard]] std::string affinity(int card, int chip) const;

  // The Ascend 950 answers only these, which need dcmiv2_init. A UB board has no PCI address.
  [[nodiscard]] Result<PcieInfo> pcie_info_of_950(int device) const;
  [[nodiscard]] std::string affinity_of_950(int device) const;

 private:
  explicit Dcmi(void* handle) : handle_(handle) {}
  [[nodiscard]] Result<void*> find(const char* name) const;

  void* handle_;
};

}  // namespace npukit::topology
