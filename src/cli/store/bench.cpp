#include "store/tools/benchmark.h"

#include "base/escape.h"
#include "base/size.h"
#include "base/text.h"
#include "cli/output.h"
#include "cli/store/commands.h"
#include "cli/store/tensor_bench.h"
#include "cli/terminal.h"
#include "store/core/copy/kernel.h"

namespace npukit::cli {
namespace {

using BenchArguments = store::BenchmarkOptions;

std::string per_second(double bytes) {
  return format_size(static_cast<std::uint64_t>(bytes)) + "/s";
}

Result<int> parse_device(const std::string& text) {
  if (const auto device = parse_integer<int>(text); device && *device >= 0) return *device;
  return fail(ErrorCode::InvalidArgument, "'{}' is not a device; give one whole number from 0 up",
              text);
}

Result<ExitStatus> run_on_device(const BenchArguments& arguments, int device, bool json) {
  NPUKIT_ASSIGN(const store::DeviceBenchmarkResult result,
                while_showing("Measuring", [&] { return store::benchmark_device(arguments); }));
  NPUKIT_ASSIGN(const TensorBenchmark tensors, while_showing("Measuring with torch", [&] {
                  return benchmark_tensors(arguments, result);
                }));
  const store::DeviceRates direct = tensors.direct.value_or(result.direct);
  const std::uint64_t corrupt_blocks = result.corrupt_blocks + tensors.corrupt_blocks;
  if (json) {
    const auto rates = [](const store::DeviceRates& path) {
      return Json{{"put_bytes_per_second", path.put}, {"get_bytes_per_second", path.get}};
    };
    print_json({{"runtime", result.runtime},
                {"device", device},
                {"blocks", result.blocks},
                {"pinned", rates(result.pinned)},
                {"direct", rates(direct)},
                {"direct_from", tensors.direct ? "torch" : "c++"},
                {"gathered", tensors.gathered ? rates(*tensors.gathered) : Json()},
                {"not_measured", or_null(tensors.cause)},
                {"corrupt_blocks", corrupt_blocks}});
  } else {
    const auto speeds = [&](const store::DeviceRates& path) {
      return fmt::format("put {} ({:.2f} x pinned), get {} ({:.2f} x pinned)", per_second(path.put),
                         path.put / result.pinned.put, per_second(path.get),
                         path.get / result.pinned.get);
    };
    fmt::print("{} of {} x {}, {} a batch, on {} device {}\n\n", counted(result.blocks, "block"),
               arguments.pieces, format_size(arguments.piece_size), arguments.batch, result.runtime,
               device);
    print_table(
        {{"pinned", fmt::format("to the host {}, to the device {} (one copy)",
                                per_second(result.pinned.put), per_second(result.pinned.get))},
         {"direct", speeds(direct) + (tensors.direct ? "" : ", from C++ without torch")},
         {"gathered", tensors.gathered ? speeds(*tensors.gathered)
                                       : "not measured: " + printable(tensors.cause.value_or(""))},
         {"corrupt", std::to_string(corrupt_blocks)}});
  }
  return corrupt_blocks == 0 ? ExitStatus::Done : ExitStatus::CheckFailed;
}

Result<ExitStatus> run_bench(const BenchArguments& arguments, bool json) {
  if (arguments.device) return run_on_device(arguments, *arguments.device, json);
  NPUKIT_ASSIGN(const store::BenchmarkResult result,
                while_showing("Measuring", [&] { return store::benchmark(arguments); }));
  const std::string kernel(store::copy_kernels().front().name);
  if (json) {
    print_json({{"kernel", kernel},
                {"blocks", result.blocks},
                {"memcpy_bytes_per_second", result.memcpy_rate},
                {"put_bytes_per_second", result.put_rate},
                {"get_bytes_per_second", result.get_rate},
                {"lookups_per_second", result.lookup_rate},
                {"corrupt_blocks", result.corrupt_blocks}});
  } else {
    const auto speed = [&](double rate) {
      return fmt::format("{} ({:.2f} x memcpy)", per_second(rate), rate / result.memcpy_rate);
    };
    fmt::print("{} of {} x {}, {} a batch, copied with {}\n\n", counted(result.blocks, "block"),
               arguments.pieces, format_size(arguments.piece_size), arguments.batch, kernel);
    print_table({{"memcpy", per_second(result.memcpy_rate) + " (one thread)"},
                 {"put", speed(result.put_rate)},
                 {"get", speed(result.get_rate)},
                 {"look-up", fmt::format("{:.0f} ns a key", 1e9 / result.lookup_rate)},
                 {"corrupt", std::to_string(result.corrupt_blocks)}});
  }
  return result.corrupt_blocks == 0 ? ExitStatus::Done : ExitStatus::CheckFailed;
}

}  // namespace

void add_bench(Command store) {
  const auto arguments = std::make_shared<BenchArguments>();
  in_namespace(
      store.command("bench", "Measure this host's copy and look-up speed, in a private pool",
                    "npukit store bench --size 1G --pieces 61 --piece-size 128K\n"
                    "npukit store bench --device 0 --pieces 128 --piece-size 4K"),
      arguments->space)
      .size("--size", arguments->size, "The working set (default: 256M); three times this is used")
      .count("--pieces", arguments->pieces, "Pieces in a block (default: 28)")
      .size("--piece-size", arguments->piece_size, "Bytes in a piece (default: 32K)")
      .count("--batch", arguments->batch, "Blocks in a call (default: 16)")
      .parsed("-d,--device,--devices N", into(arguments->device, parse_device),
              "Measure copies to and from this accelerator instead")
      .blames_arguments()
      .runs(with(arguments, run_bench));
}

}  // namespace npukit::cli
