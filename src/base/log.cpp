#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>
#include <cctype>
#include <memory>

#include "base/environment.h"

namespace npukit {
namespace {

std::atomic<const char*> default_level{"warn"};

// spdlog takes any name that it does not know for "off", and a slip must not hide the warnings.
spdlog::level::level_enum least_level() {
  std::string name = environment("NPUKIT_LOG").value_or("");
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto level = spdlog::level::from_str(name);
  if (level != spdlog::level::off || name == "off") return level;
  return spdlog::level::from_str(default_level.load());
}

}  // namespace

void set_default_log_level(const char* level) { default_level = level; }

void write_log(LogLevel level, std::string_view message) {
  constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info, spdlog::level::warn};
  const auto wanted = kLevels[static_cast<std::size_t>(level)];
  if (wanted < least_level()) return;

  // Messages are rare. A logger per message shares no lock that a fork could leave held, and stays
  // out of the registry of an application that uses spdlog too.
  spdlog::logger logger("npukit", std::make_shared<spdlog::sinks::stderr_sink_st>());
  logger.set_level(wanted);
  logger.log(wanted, spdlog::string_view_t(message.data(), message.size()));
}

}  // namespace npukit
