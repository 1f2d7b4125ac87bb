// What the doctor looks at.
#pragma once

#include <chrono>
#include <span>
#include <string>
#include <vector>

#include "cli/doctor/finding.h"
#include "device/runtime.h"
#include "npukit/store.h"

namespace npukit::cli::doctor {

inline constexpr const char* kReportIt =
    "If other programs work on this device, report it with the output of `npukit doctor --selftest "
    "--json`.";

// The kernel, memory and this process's rights. It changes nothing, and finds no Problem.
void check_host(const Sink& report);

// Joins the pool with that name, or all this user's pools if it is empty. That starts threads.
std::vector<Store> join_pools(const std::string& name);
// The secret, the MemCache files that the environment names, and the pools' agents.
Finding check_sharing(std::span<Store> pools);
// Whether each pool's agent is ready, and whether this host and each of its peers reach each other.
void check_agents(std::span<Store> pools, const Sink& report);

// Loads the default runtime, whose name is `name`, and reports on its installation. Null if it does
// not load.
device::Runtime* check_runtime(const std::string& name, const Sink& report);

// Opens the `wanted` devices (empty: all), and gives those that work.
std::vector<int> check_devices(device::Runtime& runtime, std::vector<int> wanted,
                               const Sink& report);

// `runtime` must be the default one, which the store uses.
// False if the device gave no memory to test with.
bool test_device(device::Runtime& runtime, int device, const Sink& report);
Finding test_profiling(device::Runtime& runtime, int device,
                       std::chrono::milliseconds export_timeout);

// Runs `checks` in a forked child, so that a driver that crashes, or is silent for `timeout`,
// becomes a finding too. The caller must have no other threads.
void run_isolated(const std::function<void(const Sink&)>& checks, std::chrono::milliseconds timeout,
                  const Sink& report);

}  // namespace npukit::cli::doctor
