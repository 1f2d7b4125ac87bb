#include "device/runtime.h"

#include "base/environment.h"
#include "base/errors.h"
#include "base/log.h"
#include "device/ascend/installation.h"
#include "device/ascend/pci.h"
#include "device/ascend/runtime.h"
#include "device/cuda/api.h"
#include "device/cuda/runtime.h"
#include "device/host/runtime.h"
#include "device/library.h"
#include "topology/numa.h"

namespace npukit::device {
namespace {

Result<std::unique_ptr<Runtime>> load_default() {
  auto runtime = load_runtime(default_runtime_name());
  if (runtime) log(LogLevel::Debug, "using the {} runtime", (*runtime)->name());
  return runtime;
}

}  // namespace

Result<std::unique_ptr<Runtime>> load_runtime(std::string_view name) {
  if (name == "ascend") return ascend::load_runtime();
  if (name == "cuda") return cuda::load_runtime();
  if (name == "host") return host::make_runtime();
  return fail(ErrorCode::InvalidArgument,
              "NPUKIT_RUNTIME may be ascend, cuda or host: there is no runtime '{}'", name);
}

std::string_view detect_runtime(const std::string& dev) {
  if (loaded_library(ascend::kLibraryName)) return "ascend";
  if (loaded_library(cuda::kLibraryName)) return "cuda";
  if (!numbered_entries(dev, "davinci").empty()) return "ascend";
  if (!numbered_entries(dev, "nvidia").empty()) return "cuda";
  return "host";
}

std::string default_runtime_name() {
  const auto chosen = environment("NPUKIT_RUNTIME");
  return chosen ? *chosen : std::string(detect_runtime());
}

Result<Runtime*> default_runtime() {
  // Never destroyed: static objects and other threads may use it while the process exits.
  static const auto& runtime = *new Result<std::unique_ptr<Runtime>>(load_default());
  NPUKIT_TRY(runtime);
  return runtime->get();
}

std::optional<int> numa_node_of_device(int device) {
  const auto runtime = default_runtime();
  const auto address = runtime ? (*runtime)->pci_address(device) : std::nullopt;
  if (address) return topology::node_of_pci_device(*address);
  const bool is_ascend = runtime && (*runtime)->name() == "ascend";
  return is_ascend ? ascend::node_by_affinity(device) : std::nullopt;
}

}  // namespace npukit::device
