#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <memory>

#include "base/environment.h"
#include "base/text.h"

namespace npukit {
namespace {

std::atomic<const char*> default_level{"warn"};
std::atomic<bool> shows_timestamps{true};

// spdlog takes any name that it does not know for "off", and a slip must not hide the warnings.
spdlog::level::level_enum least_level() {
  const std::string name = lower_case(environment("NPUKIT_LOG").value_or(""));
  const auto level = spdlog::level::from_str(name);
  if (level != spdlog::level::off || name == "off") return level;
  return spdlog::level::from_str(default_level.load());
}

}  // namespace

void set_default_log_level(const char* level) { default_level = level; }

void set_log_timestamps(bool shown) { shows_timestamps = shown; }

void write_log(LogLevel level, std::string_view message) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  const auto wanted = kLevels[static_cast<std::size_t>(level)];
  if (wanted < least_level()) return;

  // Messages are rare. A logger per message shares no lock that a fork could leave held, and stays
  // out of the registry of an application that uses spdlog too.
  spdlog::logger logger("npukit", std::make_shared<spdlog::sinks::stderr_sink_st>());
  if (!shows_timestamps) logger.set_pattern("%n: %l: %v");
  logger.set_level(wanted);
  logger.log(wanted, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace npukit
