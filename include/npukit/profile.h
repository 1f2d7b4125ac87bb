// Recording chosen steps of a program with CANN's profiler.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "npukit/error.h"

namespace npukit::profile {

// What to collect: CANN's ACL_PROF_ bits.
namespace collect {
inline constexpr std::uint64_t kAclApi = 0x1;
inline constexpr std::uint64_t kTaskTime = 0x2;
inline constexpr std::uint64_t kAiCoreMetrics = 0x4;
inline constexpr std::uint64_t kAiCpu = 0x8;
inline constexpr std::uint64_t kL2Cache = 0x10;
inline constexpr std::uint64_t kHcclTrace = 0x20;
inline constexpr std::uint64_t kTrainingTrace = 0x40;
inline constexpr std::uint64_t kRanges = 0x80;
inline constexpr std::uint64_t kRuntimeApi = 0x100;
inline constexpr std::uint64_t kTaskTimeL0 = 0x800;
inline constexpr std::uint64_t kTaskMemory = 0x1000;
inline constexpr std::uint64_t kOpAttributes = 0x4000;
}  // namespace collect

// Which AI Core counters collect::kAiCoreMetrics reads.
enum class Metrics : std::uint32_t {
  ArithmeticUtilization = 0,
  PipeUtilization = 1,
  MemoryBandwidth = 2,
  L0Bandwidth = 3,
  ResourceConflictRatio = 4,
  MemoryUb = 5,
  L2Cache = 6,
  PipeExecuteUtilization = 7,
  MemoryAccess = 8,
  None = 0xFF,
};

enum class TaskType : std::uint32_t {
  AiCore = 0,
  AiCpu = 1,
  AiVector = 2,
  MixAiCore = 4,
  MixAiVector = 5,
};

// A kernel that the program launched by itself, and that CANN therefore cannot name.
struct Kernel {
  std::string_view name;
  TaskType type = TaskType::AiCore;
  std::uint32_t block_dim = 0;
};

inline constexpr std::chrono::seconds kDefaultExportTimeout{1800};

// Asked every few milliseconds during an export, on its thread. True ends it with
// ErrorCode::Closed.
using Interrupted = std::function<bool()>;

struct SessionOptions {
  // The folder for the results. Earlier results there are renamed to PATH.N. Sessions that are open
  // at the same time share it.
  std::filesystem::path path;
  std::vector<std::uint32_t> devices{0};
  std::uint64_t collect =
      collect::kAclApi | collect::kTaskTime | collect::kAiCoreMetrics | collect::kRanges;
  Metrics metrics = Metrics::PipeUtilization;
  // Recording starts in the step() call with this index, counted from 0, and stops `steps` calls
  // later. With `steps` at 0 it goes on until stop().
  std::uint64_t start_step = 0;
  std::uint64_t steps = 0;
  // Shows the store's look-ups, copies and evictions as ranges.
  bool store_spans = false;
  std::chrono::milliseconds export_timeout = kDefaultExportTimeout;
};

// A named stretch of the timeline. It ends when its last copy is destroyed, on any thread, or when
// recording stops.
using Range = std::shared_ptr<const void>;

// Thread-safe. CANN lets one session of a process record at a time. In a forked child, a session
// does nothing.
class Session {
 public:
  // Loads CANN and makes the folder ready. Nothing is recorded before step().
  static Result<Session> open(SessionOptions options);

  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  // Stops, but does not export.
  ~Session();

  // Call it before each step of the work. If starting fails, all that it did is undone.
  Status step();
  [[nodiscard]] bool recording() const;

  // These two do nothing unless the session is recording. Report a kernel just after its launch,
  // on the same thread. Ranges need collect::kRanges.
  Status report(const Kernel& kernel);
  Result<Range> range(std::string_view name);

  // Ends recording for good. Every clean-up call is made, and the error names each that failed.
  // It does not wait for the device: synchronise first.
  Status stop();
  // Stops, and exports what was recorded, even if stopping failed. Of the sessions that share a
  // folder, the last to finish exports for all.
  Status finish(const Interrupted& interrupted = {});

  // Absolute.
  [[nodiscard]] const std::filesystem::path& path() const;

 private:
  class State;
  explicit Session(std::shared_ptr<State> state);
  std::shared_ptr<State> state_;
};

// Turns the raw data in `folder` (a PROF_ folder, or one that holds some) into CSV files and a
// timeline, with CANN's msprof. The raw data stays, and an error says how to try again.
Status export_profile(const std::filesystem::path& folder,
                      std::chrono::milliseconds timeout = kDefaultExportTimeout,
                      const Interrupted& interrupted = {});

// Collects the store's spans on any machine, with no CANN. One at a time in a process.
class SpanTrace {
 public:
  static Result<SpanTrace> start(const std::filesystem::path& file);

  SpanTrace(SpanTrace&& other) noexcept;
  // Finishes, and logs a failure.
  ~SpanTrace();

  // Writes the file, as a Chrome trace. Later calls do nothing.
  Status finish();

 private:
  explicit SpanTrace(std::filesystem::path file);
  std::filesystem::path file_;  // Empty once it is written.
};

}  // namespace npukit::profile
