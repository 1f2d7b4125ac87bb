#include "script.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <sstream>

namespace npukit::sim {
namespace {

struct Release {
  std::string_view version;
  std::array<std::string_view, 3> added;
};

// Oldest first.
constexpr std::array kReleases{
    Release{"7.0", {}},
    Release{"8.1", {"aclrtHostRegister", "aclrtHostUnregister", "aclrtPointerGetAttributes"}},
    Release{"8.3", {"aclrtMemcpyBatch", "aclrtStreamAbort"}},
    Release{"8.5",
            {"aclrtHostRegisterV2", "aclmdlRICaptureThreadExchangeMode", "aclFinalizeReference"}},
    Release{"12.4", {}},
    Release{"12.8", {"cuMemcpyBatchAsync"}},
    Release{"13.0", {"cuMemcpyBatchAsync_v2"}},
};

// A real runtime's state is gone once its static objects are.
struct ExitWatch {
  ~ExitWatch() { destroyed = true; }
  static inline std::atomic<bool> destroyed{false};
} const exit_watch;

[[noreturn]] void die(const char* why) {
  std::fprintf(stderr, "simulator: %s\n", why);
  std::abort();
}

}  // namespace

Script& script() {
  static Script& instance = []() -> Script& {
    auto& made = *new Script;
    const char* const version = std::getenv("NPUKIT_SIM_VERSION");
    if (version != nullptr && !made.pose_as(version)) die("NPUKIT_SIM_VERSION is unknown");
    made.read_environment();
    return made;
  }();
  return instance;
}

std::string setting(const char* name) {
  const char* const value = std::getenv(name);
  return value != nullptr ? value : "";
}

void Script::read_environment() {
  const auto words_of = [](const char* name) {
    std::string text = setting(name);
    std::ranges::replace_if(text, [](char c) { return c == ':' || c == ','; }, ' ');
    return std::istringstream(text);
  };
  std::string name;
  int nth = 0;
  int times = 0;
  int code = 0;
  for (auto words = words_of("NPUKIT_SIM_FAIL"); words >> name >> nth >> times >> code;) {
    fail(name, nth, times, code);
  }
  for (auto words = words_of("NPUKIT_SIM_RAISE"); words >> name >> nth >> code;) {
    failures_.push_back({.name = name, .calls_to_spare = nth - 1, .times = 1, .signal = code});
  }
}

void Script::reset() {
  const std::scoped_lock lock(mutex_);
  calls_.clear();
  failures_.clear();
  hidden_.clear();
  refuse_registration = refuse_pageable = capturing = false;
  imported = nullptr;
  transfer_nanoseconds = transfers = pageable_copies = violations = 0;
}

void Script::fail(std::string_view name, int nth, int times, int code) {
  const std::scoped_lock lock(mutex_);
  failures_.push_back({std::string(name), nth - 1, times == 0 ? -1 : times, code});
}

void Script::hide(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  hidden_.emplace(name);
}

bool Script::pose_as(std::string_view version) {
  auto release = std::ranges::find(kReleases, version, &Release::version);
  if (release == kReleases.end()) return false;
  while (++release != kReleases.end()) {
    for (const std::string_view name : release->added) hide(name);
  }
  return true;
}

int Script::on_call(std::string_view name) {
  if (ExitWatch::destroyed) die("called after its static objects were destroyed");
  const std::scoped_lock lock(mutex_);
  for (const std::string_view key : {name, std::string_view("*")}) {
    const auto count = calls_.find(key);
    ++(count != calls_.end() ? count->second : calls_[std::string(key)]);
  }
  int code = 0;
  for (Failure& failure : failures_) {
    if (failure.name != name && failure.name != "*") continue;
    if (failure.calls_to_spare > 0) {
      --failure.calls_to_spare;
    } else if (failure.times != 0) {
      if (failure.times > 0) --failure.times;
      if (failure.signal != 0) kill(getpid(), failure.signal);
      code = failure.code;
    }
  }
  return code;
}

int Script::calls(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  const auto count = calls_.find(name);
  return count == calls_.end() ? 0 : count->second;
}

bool Script::is_hidden(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  return hidden_.contains(name);
}

void Script::violation(std::string_view what) {
  ++violations;
  std::fprintf(stderr, "simulator: violation: %s\n", std::string(what).c_str());
}

}  // namespace npukit::sim
