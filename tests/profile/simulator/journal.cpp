#include "journal.h"

#include <fmt/core.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <mutex>

namespace npukit::sim::prof {
namespace {

std::mutex mutex;
std::string current_folder;

std::string folder() {
  const std::scoped_lock lock(mutex);
  return current_folder.empty() ? setting("NPUKIT_SIM_PROF_LAUNCHER") : current_folder;
}

void append(const std::string& file, std::string_view line) {
  if (!file.empty()) std::ofstream(file, std::ios::app) << fmt::format("{}\n", line);
}

}  // namespace

std::string setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::uint64_t wall_time_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

bool must_fail(std::string_view call, std::string_view arguments) {
  append(setting("NPUKIT_SIM_PROF_LOG"),
         fmt::format("{}{}{}", call, arguments.empty() ? "" : " ", arguments));
  const std::string failing = "," + setting("NPUKIT_SIM_PROF_FAIL") + ",";
  return failing.find(fmt::format(",{},", call)) != std::string::npos;
}

int violation(std::string_view what) {
  append(setting("NPUKIT_SIM_PROF_LOG"), fmt::format("violation {}", what));
  fmt::print(stderr, "simulator: violation: {}\n", what);
  return kInvalidParameter;
}

void record_to(const std::string& folder) {
  const std::scoped_lock lock(mutex);
  current_folder = folder;
}

bool recording() { return !folder().empty(); }

void record(std::string_view line) {
  if (recording()) append(folder() + "/host/journal", line);
}

}  // namespace npukit::sim::prof
