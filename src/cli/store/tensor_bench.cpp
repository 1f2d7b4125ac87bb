#include "cli/store/tensor_bench.h"

#include <unistd.h>

#include <filesystem>

#include "base/errors.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/exit_signals.h"
#include "cli/output.h"

namespace npukit::cli {
namespace {

constexpr std::chrono::minutes kTensorBenchTimeout{30};
// Python would otherwise import from the current folder, whose files may be anybody's.
constexpr const char* kTensorBenchProgram =
    "import sys; sys.path = [folder for folder in sys.path if folder]\n"
    "from npukit._gather.bench import main; main()";

// A wheel installs this command beside its environment's Python, except for one user alone.
std::string find_python() {
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "python3";
  return !error && access(beside.c_str(), X_OK) == 0 ? beside.native() : "python3";
}

std::string_view last_line_of(std::string_view text) {
  text = trim(text);
  return text.substr(text.rfind('\n') + 1);
}

TensorBenchmark read_tensor_report(const Json& report) {
  TensorBenchmark result;
  const auto rates = [&](const char* path) -> std::optional<store::DeviceRates> {
    if (!report.contains(path)) return std::nullopt;
    result.corrupt_blocks += report[path].at("corrupt_blocks").get<std::uint64_t>();
    return store::DeviceRates{report[path].at("put"), report[path].at("get")};
  };
  result.direct = rates("direct");
  result.gathered = rates("gathered");
  if (!result.gathered) result.cause = report.at("cause").get<std::string>();
  return result;
}

}  // namespace

Result<TensorBenchmark> benchmark_tensors(const store::BenchmarkOptions& options,
                                          const store::DeviceBenchmarkResult& measured) {
  const std::string python = find_python();
  Program program{{python, "-c", kTensorBenchProgram, measured.runtime,
                   std::to_string(options.device.value_or(0))}};
  for (const auto number : {measured.blocks, options.pieces, options.piece_size, options.batch}) {
    program.arguments.push_back(std::to_string(number));
  }
  ExitSignals signals;
  const auto ended = run_captured(program, kTensorBenchTimeout, [&] { return signals.wait(); });
  if (signals.wait()) return fail(ErrorCode::Closed, "the measurement was interrupted");
  if (!ended) return TensorBenchmark{.cause = ended.error().message};
  try {
    return read_tensor_report(Json::parse(last_line_of(ended->output)));
  } catch (const Json::exception&) {
    return TensorBenchmark{.cause = fmt::format("{} ended with status {} and no result. {}", python,
                                                ended->status, last_line_of(ended->errors))};
  }
}

}  // namespace npukit::cli
