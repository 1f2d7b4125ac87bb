// Prints one JSON object about device copies: the calls that they make, and the speed of staging
// beside each of its two copies alone. It uses the Ascend simulator, or the real device 0 if
// NPUKIT_RUNTIME is ascend or cuda.
#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "../median.h"
#include "base/environment.h"
#include "base/size.h"
#include "device/workload.h"
#include "simulator/client.h"
#include "store/core/copy/device_batch.h"
#include "store/core/copy/host_copier.h"

namespace npukit {
namespace {

using Json = nlohmann::ordered_json;
using store::Direction;
using store::Transfer;
using test::Workload;

constexpr int kRounds = 9;
constexpr std::size_t kMinWorkingSet = 128 * kMiB;

struct Shape {
  const char* name;
  std::uint32_t keys;
  std::vector<std::size_t> pieces;
};

std::vector<Shape> shapes() {
  std::vector<std::size_t> layers(61, 128 * kKiB);
  layers.resize(122, 16 * kKiB);
  return {{"16 x (61 x 128 KiB + 61 x 16 KiB)", 16, layers},
          {"64 x (28 x 4 KiB)", 64, std::vector<std::size_t>(28, 4 * kKiB)}};
}

template <typename T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

double rounded(double value) { return std::round(value * 100) / 100; }

// One shape, in as many batches as it takes to outgrow the caches.
class Trial {
 public:
  Trial(device::Runtime& runtime, const sim::Client* sim, const Shape& shape)
      : runtime_(runtime),
        sim_(sim),
        batch_pieces_(shape.keys * shape.pieces.size()),
        work_(runtime, 0, shape.keys * batches_for(shape), shape.pieces),
        pinned_(must(device::Buffer::pinned(runtime, 0, work_.size()))),
        copier_(host_, runtime) {
    // Each copy alone goes to or from pinned memory that is laid out as the arena is.
    for (const Transfer& transfer : work_.plan) {
      std::byte* const middle = pinned_.data() + (transfer.pool - work_.plan.front().pool);
      device_half_.emplace_back(transfer).pool = middle;
      host_half_.emplace_back(transfer).user = middle;
    }
  }

  Json run(Direction direction) {
    // An arena of no memory is never registered, so this gives staging on any runtime.
    const std::vector<store::DeviceCopier::Arena> unregistered(1);
    const Copy direct = [&](auto plan) { check(copier_.copy(0, direction, plan, work_.arenas)); };
    const Copy staged = [&](auto plan) { check(copier_.copy(0, direction, plan, unregistered)); };
    const Copy host_alone = [&](auto plan) { host_.copy(direction, plan, 0); };
    const Copy device_alone = [&](auto plan) {
      store::FaultList faults;
      must(runtime_.with_device(0, [&](device::Context& context) {
        return store::copy_in_batches(context, direction, plan, false, faults);
      }));
      check(faults.take());
    };

    for (const Copy* copy : {&direct, &staged}) {
      work_.scramble();
      speed(*copy, work_.plan);
      if (!work_.wrong_items(direction).empty()) throw std::runtime_error("wrong bytes arrived");
    }
    speed(device_alone, device_half_);

    std::map<std::string, std::vector<double>> samples;
    for (int round = 0; round < kRounds; ++round) {
      const double device = speed(device_alone, device_half_);
      const double both = speed(staged, work_.plan);
      const double host = speed(host_alone, host_half_);
      samples["device_alone_gb_per_s"].push_back(device);
      samples["host_alone_gb_per_s"].push_back(host);
      samples["staged_gb_per_s"].push_back(both);
      samples["staged_over_slower"].push_back(both / std::min(device, host));
      samples["staged_over_no_overlap"].push_back(both * (1 / device + 1 / host));
      samples["direct_gb_per_s"].push_back(speed(direct, work_.plan));
    }
    Json result;
    for (const auto& [name, values] : samples) result[name] = rounded(median(values));
    if (sim_ != nullptr) count_calls(direct, staged, result);
    return result;
  }

 private:
  using Copy = std::function<void(std::span<const Transfer>)>;

  static std::uint32_t batches_for(const Shape& shape) {
    const std::size_t bytes =
        shape.keys * std::accumulate(shape.pieces.begin(), shape.pieces.end(), std::size_t{0});
    return round_up(kMinWorkingSet, bytes) / bytes;
  }

  static void check(const std::vector<store::DeviceCopier::Fault>& faults) {
    if (!faults.empty()) throw std::runtime_error(faults.front().error.message);
  }

  // In GB/s.
  double speed(const Copy& copy, std::span<const Transfer> plan) const {
    const auto start = std::chrono::steady_clock::now();
    for (; !plan.empty(); plan = plan.subspan(batch_pieces_)) copy(plan.first(batch_pieces_));
    const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
    return static_cast<double>(work_.size()) / time.count();
  }

  void count_calls(const Copy& direct, const Copy& staged, Json& result) const {
    const auto calls_in = [&](std::initializer_list<const char*> names, const auto& action) {
      int calls = 0;
      for (const char* name : names) calls -= sim_->calls(name);
      action();
      for (const char* name : names) calls += sim_->calls(name);
      return static_cast<double>(calls);
    };
    const auto whole_plan = [&] { direct(work_.plan); };
    const auto both_paths = [&] {
      whole_plan();
      staged(work_.plan);
    };
    const std::size_t batches = round_up(work_.plan.size(), 4096) / 4096;
    result["batch_calls_per_4096_pieces"] =
        calls_in({"aclrtMemcpyBatch"}, whole_plan) / static_cast<double>(batches);
    result["allocations_per_call"] = calls_in({"aclrtMalloc", "aclrtMallocHost"}, both_paths) / 2;
    result["registrations_per_call"] =
        calls_in({"aclrtHostRegister", "aclrtHostRegisterV2"}, both_paths) / 2;
  }

  device::Runtime& runtime_;
  const sim::Client* sim_;
  std::size_t batch_pieces_;
  Workload work_;
  device::Buffer pinned_;
  std::vector<Transfer> device_half_;
  std::vector<Transfer> host_half_;
  store::HostCopier host_;
  store::DeviceCopier copier_;
};

Json measure() {
  const std::string real = environment("NPUKIT_RUNTIME").value_or("host");
  std::optional<sim::Client> sim;
  if (real == "host") sim.emplace("ascend");
  const std::string name = sim ? "ascend" : real;
  Json report{{"runtime", name}, {"simulated", sim.has_value()}};

  const auto runtime = device::load_runtime(name);
  if (const auto count = runtime.and_then([](auto& loaded) { return loaded->device_count(); });
      !count) {
    report["skipped"] = count.error().message;
    return report;
  }
  // An engine's threads have a device set.
  must((*runtime)->with_device(0, [&](device::Context& /*context*/) -> Status {
    for (const Shape& shape : shapes()) {
      Trial trial(**runtime, sim ? &*sim : nullptr, shape);
      for (const Direction direction : {Direction::ToPool, Direction::FromPool}) {
        Json run{{"shape", shape.name}, {"work", direction == Direction::ToPool ? "put" : "get"}};
        run.update(trial.run(direction));
        report["runs"].push_back(run);
      }
    }
    return {};
  }));
  return report;
}

}  // namespace
}  // namespace npukit

int main() {
  try {
    std::cout << npukit::measure().dump(2) << '\n';
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "device_bench: " << error.what() << '\n';
    return 1;
  }
}
