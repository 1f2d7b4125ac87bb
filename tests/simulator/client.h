// Loads a simulated runtime into a test or a benchmark, and gives the calls of control.h.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <string_view>

namespace npukit::sim {

inline std::string folder() { return NPUKIT_SIMULATOR_DIR; }

class Client {
 public:
  // "ascend" or "cuda". The production loader then finds it as it would a framework's library.
  explicit Client(std::string_view runtime) {
    const std::string path =
        folder() + (runtime == "cuda" ? "/cuda/libcuda.so.1" : "/cann/lib64/libascendcl.so");
    handle_ = dlopen(path.c_str(), RTLD_NOW);
    if (handle_ == nullptr) throw std::runtime_error(dlerror());
  }

  // Calls any function of the library. The arguments must have exactly its types.
  template <typename Return = int, typename... Args>
  Return call(const char* name, Args... args) const {
    void* const address = dlsym(handle_, name);
    if (address == nullptr) throw std::runtime_error(std::string("no symbol ") + name);
    return reinterpret_cast<Return (*)(Args...)>(address)(args...);
  }

  void reset() const { call<void>("npukit_sim_reset"); }
  void power_off() const { call<void>("npukit_sim_power_off"); }
  void fail(const char* name, int nth, int times, int code) const {
    call<void>("npukit_sim_fail", name, nth, times, code);
  }
  int calls(const char* name) const { return call("npukit_sim_calls", name); }
  void hide(const char* name) const { call<void>("npukit_sim_hide", name); }
  int pose_as(const char* version) const { return call("npukit_sim_pose_as", version); }
  void refuse_registration(bool on) const { call<void>("npukit_sim_refuse_registration", int{on}); }
  void capture(bool on) const { call<void>("npukit_sim_capture", int{on}); }
  int count(const char* what) const { return call("npukit_sim_count", what); }

 private:
  void* handle_;
};

}  // namespace npukit::sim
