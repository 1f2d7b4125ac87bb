#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "base/environment.h"
#include "base/errors.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/doctor/checks.h"
#include "device/ascend/context.h"
#include "device/ascend/installation.h"
#include "device/ascend/pci.h"
#include "topology/numa.h"

namespace npukit::cli::doctor {
namespace {

namespace ascend = device::ascend;
namespace fs = std::filesystem;

constexpr const char* kPassDevices =
    "In a container, pass /dev/davinciN, /dev/davinci_manager, /dev/devmm_svm and /dev/hisi_hdc, "
    "and mount /usr/local/Ascend/driver.";

// The optional calls whose absence users would notice, oldest first.
struct Feature {
  std::string_view call;
  const char* without_it;
  const char* release;
};

constexpr std::array kFeatures = {
    Feature{"aclrtPointerGetAttributes", "device pointers are told by their address", "CANN 8.1"},
    Feature{"aclrtHostRegister", "copies to a pool are staged", "CANN 8.1"},
    Feature{"aclrtMemcpyBatch", "each piece is copied by a call of its own", "CANN 8.3"},
    Feature{"aclmdlRICaptureThreadExchangeMode", "copies can fail during a graph capture",
            "CANN 8.5"},
    Feature{"cuMemcpyBatchAsync", "each piece is copied by a call of its own", "CUDA 12.8"}};

const char* status_tool(const device::Runtime& runtime) {
  return runtime.name() == "ascend" ? "npu-smi info" : "nvidia-smi";
}

Finding describe_absence() {
  Finding finding{
      "runtime", "no accelerator was found, so npukit uses host memory", {{"name", "host"}}};
  if (const auto detected = device::detect_runtime(); detected != "host") {
    finding.summary = fmt::format("no accelerator is used: host was chosen over {}", detected);
  } else if (const auto library = ascend::find_installed()) {
    finding.flag(Verdict::Warning,
                 fmt::format("CANN {} is at {}, but there is no /dev/davinciN",
                             ascend::toolkit_version(*library).value_or("of unknown version"),
                             library->native()),
                 fmt::format("If this host has an NPU, install its driver. {}", kPassDevices));
  }
  return finding;
}

Finding check_ascend_driver() {
  const auto version = ascend::driver_version();
  const fs::path root = ascend::driver_root();
  Finding finding{"driver", "", {{"version", or_null(version)}, {"path", root.native()}}};
  if (version) {
    finding.summary = fmt::format("{} at {}", *version, root.native());
  } else {
    finding.flag(Verdict::Warning,
                 fmt::format("no version is given in {}/version.info", root.native()),
                 "Install the Ascend driver. In a container, mount that file from the host.");
  }
  std::vector<fs::path> nodes = device::numbered_entries("/dev", "davinci");
  if (!nodes.empty()) nodes.emplace_back("/dev/davinci_manager");
  const auto closed = std::ranges::find_if(
      nodes, [](const fs::path& node) { return access(node.c_str(), R_OK | W_OK) != 0; });
  if (closed != nodes.end() && access(closed->c_str(), F_OK) != 0) {
    finding.flag(Verdict::Warning, fmt::format("there is no {}", closed->native()), kPassDevices);
  } else if (closed != nodes.end()) {
    finding.flag(Verdict::Warning, fmt::format("this user cannot open {}", closed->native()),
                 fmt::format("Join the group that owns it (usually HwHiAiUser). {}", kPassDevices));
  }
  return finding;
}

// The runtime drops the rest of a list after a bad item, without a word.
void check_visible_devices(const Sink& report) {
  const auto list = environment("ASCEND_RT_VISIBLE_DEVICES");
  if (!list) return;
  Finding finding{"visible_devices", "ASCEND_RT_VISIBLE_DEVICES=" + *list};
  if (!ascend::logical_id(static_cast<int>(split(*list, ',').size()) - 1, *list)) {
    finding.flag(Verdict::Problem, "CANN rejects this list, or part of it",
                 "List each id once, in rising order and without spaces, such as 0,2,3.");
  }
  report(finding);
}

Finding check_optional_calls(const device::LibraryInfo& library) {
  Finding finding{"optional_calls"};
  std::vector<std::string_view> absent;
  for (const device::OptionalCall& call : library.optional_calls) {
    finding.details[std::string(call.name)] = call.found;
    if (!call.found) absent.push_back(call.name);
  }
  const std::size_t total = library.optional_calls.size();
  finding.summary = absent.empty() ? fmt::format("all {} found", total)
                                   : fmt::format("{} of {} found (no {})", total - absent.size(),
                                                 total, fmt::join(absent, ", "));
  for (const Feature& feature : kFeatures) {
    if (std::ranges::count(absent, feature.call) == 0) continue;
    finding.flag(Verdict::Warning, feature.without_it, "");
    finding.remedy = fmt::format("Upgrade to {} or later.", feature.release);
  }
  return finding;
}

Finding check_ascend_libraries(const fs::path& runtime_library) {
  Finding finding{"libraries"};
  std::vector<fs::path> folders = ascend::dependency_folders(runtime_library);
  std::ranges::copy(device::linker_folders(), std::back_inserter(folders));
  std::string absent;
  for (const char* name :
       {"libascendcl.so", "libmsprofiler.so", "libprofapi.so", "libascend_hal.so", "libdcmi.so"}) {
    auto path = device::loaded_library(name);
    for (const fs::path& folder : folders) {
      if (!path && access((folder / name).c_str(), R_OK) == 0 && !device::is_stub(folder / name)) {
        path = folder / name;
      }
    }
    finding.details[name] = or_null(path);
    std::string& list = path ? finding.summary : absent;
    list += fmt::format("{}{}", list.empty() ? "" : ", ", name);
  }
  if (!absent.empty()) {
    finding.flag(Verdict::Warning, "not found: " + absent,
                 "Install the whole CANN toolkit and driver: profiles need libmsprofiler.so and "
                 "libprofapi.so, and NUMA placement the driver's libdcmi.so.");
  }
  return finding;
}

void check_registration(const device::LibraryInfo& library, const Sink& report) {
  const auto batches = [](const auto& call) {
    return call.found && call.name == "aclrtMemcpyBatch";
  };
  if (std::ranges::any_of(library.optional_calls, batches)) return;
  utsname system{};
  uname(&system);
  if (ascend::kernel_can_register(system.release)) return;
  Finding finding{"registration"};
  finding.flag(Verdict::Warning,
               "CANN cannot register memory on Linux 5.10 or older, so copies to a pool are staged",
               "For direct copies, use CANN 8.3 or later, or a later kernel.");
  report(finding);
}

Finding check_device(device::Runtime& runtime, int device) {
  Finding finding{"device", "", {{"device", device}}};
  const Status opened = runtime.with_device(device, [&](device::Context& context) -> Status {
    NPUKIT_ASSIGN(const device::MemoryInfo memory, context.memory_info());
    const std::string model = context.model();
    finding.summary = fmt::format("{}, {} free of {}", model.empty() ? runtime.name() : model,
                                  format_size(memory.free_bytes), format_size(memory.total_bytes));
    finding.details.update(
        {{"model", model}, {"free_bytes", memory.free_bytes}, {"total_bytes", memory.total_bytes}});
    return {};
  });
  const auto address = runtime.pci_address(device);
  finding.details.update({{"pci_address", or_null(address)}, {"numa_node", nullptr}});
  if (!opened) {
    finding.flag(
        Verdict::Problem, opened.error().message,
        fmt::format(
            "See with `{}` that it exists, is healthy and is not in use by another container.",
            status_tool(runtime)));
  }
  if (!address) return finding;
  finding.summary += ", PCI " + *address;
  if (const auto node = topology::node_of_pci_device(*address)) {
    finding.summary += fmt::format(", NUMA node {}", *node);
    finding.details["numa_node"] = *node;
  }
  return finding;
}

// The host's memory stands in for device 0.
std::vector<int> check_host_devices(const std::vector<int>& wanted, const Sink& report) {
  for (const int device : wanted) {
    if (device == 0) continue;
    Finding finding{"device", "", {{"device", device}}};
    finding.flag(Verdict::Problem, "there is no such device: the host runtime has only 0",
                 "Leave out --devices, or name an accelerator with --runtime.");
    report(finding);
  }
  if (!wanted.empty() && std::ranges::count(wanted, 0) == 0) return {};
  return {0};
}

}  // namespace

device::Runtime* check_runtime(const std::string& name, const Sink& report) {
  const bool is_ascend = name == "ascend";
  if (is_ascend) report(check_ascend_driver());
  const Result<device::Runtime*> runtime = device::default_runtime();
  Finding finding{"runtime", "", {{"name", name}}};
  if (!runtime) {
    const auto installed = ascend::find_installed();
    finding.flag(
        Verdict::Problem, runtime.error().message,
        name == "cuda" ? "Install the NVIDIA driver. In a container, use docker run --gpus."
        : !is_ascend   ? "Unset NPUKIT_RUNTIME, or correct it."
        : installed ? fmt::format("Source {}. {}", ascend::set_env_script(*installed), kPassDevices)
                    : "Install the CANN toolkit, or source the set_env.sh of the one you have.");
    report(finding);
    return nullptr;
  }
  if (!(*runtime)->is_accelerator()) {
    report(describe_absence());
    return *runtime;
  }

  const device::LibraryInfo library = (*runtime)->library();
  finding.summary = fmt::format("{} {} at {}", is_ascend ? "CANN" : "CUDA",
                                library.version.value_or("of unknown version"), library.path);
  finding.details.update({{"version", or_null(library.version)}, {"library", library.path}});
  report(finding);
  report(check_optional_calls(library));
  if (is_ascend) {
    report(check_ascend_libraries(library.path));
    check_registration(library, report);
    check_visible_devices(report);
  }
  return *runtime;
}

std::vector<int> check_devices(device::Runtime& runtime, std::vector<int> wanted,
                               const Sink& report) {
  if (!runtime.is_accelerator()) return check_host_devices(wanted, report);
  const Result<int> count = runtime.device_count();
  Finding visible{"devices", "", {{"count", count.value_or(0)}}};
  if (count.value_or(0) == 0) {
    visible.flag(
        Verdict::Problem, count ? "none is visible" : count.error().message,
        fmt::format(
            "See that `{}` works, and check {}. {}", status_tool(runtime),
            runtime.name() == "ascend" ? "ASCEND_RT_VISIBLE_DEVICES" : "CUDA_VISIBLE_DEVICES",
            runtime.name() == "ascend" ? kPassDevices : "In a container, use docker run --gpus."));
    report(visible);
    return {};
  }
  visible.summary = fmt::format("{} visible", *count);
  report(visible);

  if (wanted.empty()) {
    wanted.resize(*count);
    std::iota(wanted.begin(), wanted.end(), 0);
  }
  std::vector<int> working;
  for (const int device : wanted) {
    const Finding finding = check_device(runtime, device);
    report(finding);
    if (finding.verdict != Verdict::Problem) working.push_back(device);
  }
  return working;
}

}  // namespace npukit::cli::doctor
