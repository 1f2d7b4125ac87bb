// What a test has arranged through control.h, and what has been called.
#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace npukit::sim {

class Script {
 public:
  Script() { reset(); }

  void reset();
  void fail(std::string_view name, int nth, int times, int code);
  // Reads NPUKIT_SIM_FAIL and NPUKIT_SIM_RAISE.
  void read_environment();
  void hide(std::string_view name);
  bool pose_as(std::string_view version);

  // Counts a call. Gives the code that it must fail with, or 0.
  int on_call(std::string_view name);
  int calls(std::string_view name);
  bool is_hidden(std::string_view name);
  void violation(std::string_view what);

  std::atomic<bool> refuse_registration;
  std::atomic<bool> refuse_pageable;
  std::atomic<bool> capturing;
  std::atomic<const void*> imported;
  std::atomic<int> transfer_nanoseconds;
  std::atomic<int> transfers;
  std::atomic<int> pageable_copies;
  std::atomic<int> violations;

 private:
  struct Failure {
    std::string name;
    int calls_to_spare;
    int times;  // Negative: for ever.
    int code;
    int signal = 0;  // If there is one, it is sent and the call goes on.
  };

  std::mutex mutex_;
  std::map<std::string, int, std::less<>> calls_;
  std::vector<Failure> failures_;
  std::set<std::string, std::less<>> hidden_;
};

Script& script();

// The environment variable, or an empty string.
std::string setting(const char* name);

}  // namespace npukit::sim

// Exports `space::name` as an indirect function: dlsym() then asks the resolver each time, so a
// test can make the symbol go missing.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define NPUKIT_SIM_EXPORT(space, name)                                      \
  extern "C" decltype(&space::name) resolve_##name() {                      \
    return npukit::sim::script().is_hidden(#name) ? nullptr : &space::name; \
  }                                                                         \
  extern "C" [[gnu::visibility("default"), gnu::ifunc("resolve_" #name)]]   \
  decltype(space::name) name
// NOLINTEND(bugprone-macro-parentheses)
