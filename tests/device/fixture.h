// A freshly loaded runtime for each test: a simulated release, or the machine's own.
#pragma once

#include <gmock/gmock.h>

#include <deque>
#include <optional>
#include <ostream>
#include <string>

#include "base/environment.h"
#include "base/size.h"
#include "device/workload.h"
#include "simulator/client.h"
#include "store/core/copy/host_copier.h"
#include "support/results.h"

namespace npukit::test {

using store::Direction;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

inline constexpr std::array kDirections{Direction::ToPool, Direction::FromPool};
inline constexpr int kDriverError = 507899;
inline constexpr int kUnsupported = 207000;

struct Target {
  const char* runtime;  // Null: the real one that NPUKIT_RUNTIME names.
  const char* version;
  bool refuses_registration = false;

  friend std::ostream& operator<<(std::ostream& out, const Target& target) {
    if (target.runtime == nullptr) return out << "hardware";
    return out << target.runtime << '-' << target.version
               << (target.refuses_registration ? "-staged" : "");
  }
};

inline constexpr std::array kSimulated{
    Target{"ascend", "8.5"}, Target{"ascend", "8.1", true}, Target{"ascend", "8.3"},
    Target{"ascend", "8.1"}, Target{"ascend", "7.0"},       Target{"cuda", "13.0"},
    Target{"cuda", "12.8"},  Target{"cuda", "12.4"},        Target{"cuda", "13.0", true}};
inline constexpr Target kHardware{};

class DeviceTest : public testing::Test {
 protected:
  // Skips the test if it cannot run here. One process cannot have a real and a simulated runtime.
  void start(const Target& target) {
    const std::string real = environment("NPUKIT_RUNTIME").value_or("host");
    if ((target.runtime == nullptr) == (real == "host")) {
      GTEST_SKIP() << "NPUKIT_RUNTIME=ascend or cuda runs the hardware tests, and only those";
    }
    if (target.runtime != nullptr) {
      sim.emplace(target.runtime);
      sim->power_off();
      sim->reset();
      ASSERT_EQ(sim->pose_as(target.version), 0);
      sim->refuse_registration(target.refuses_registration);
    }
    auto loaded = device::load_runtime(target.runtime != nullptr ? target.runtime : real);
    if (!sim && (!loaded || (*loaded)->device_count().value_or(0) == 0)) {
      GTEST_SKIP() << "this machine has no " << real << " device";
    }
    runtime = must(std::move(loaded));
    copier.emplace(host, *runtime);
  }

  void stop() {
    copier.reset();
    workloads_.clear();
    runtime.reset();
    if (sim) {
      EXPECT_EQ(sim->count("violations"), 0);
    }
  }

  void TearDown() override { stop(); }

  // It outlives the copier, as arenas must.
  Workload& workload(std::uint32_t items, const std::vector<std::size_t>& pieces, int device = 0) {
    Workload& made = workloads_.emplace_back(*runtime, device, items, pieces, workloads_.size());
    made.scramble();
    return made;
  }

  void expect_copies(Workload& work, int device = 0) {
    for (const Direction direction : kDirections) {
      work.scramble();
      for (const auto& fault : copier->copy(device, direction, work.plan, work.arenas)) {
        ADD_FAILURE() << "item " << fault.item << ": " << fault.error.message;
      }
      EXPECT_THAT(work.wrong_items(direction), IsEmpty());
    }
  }

  std::optional<sim::Client> sim;
  std::unique_ptr<device::Runtime> runtime;
  store::HostCopier host;
  std::optional<store::DeviceCopier> copier;

 private:
  std::deque<Workload> workloads_;
};

class TargetTest : public DeviceTest, public testing::WithParamInterface<Target> {
 protected:
  void SetUp() override { start(GetParam()); }
};

inline std::vector<std::uint32_t> items_of(const std::vector<store::DeviceCopier::Fault>& faults) {
  std::vector<std::uint32_t> items;
  items.reserve(faults.size());
  for (const auto& fault : faults) items.push_back(fault.item);
  return items;
}

}  // namespace npukit::test
