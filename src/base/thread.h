// Background threads that stay out of the application's way.
#pragma once

#include <pthread.h>

#include <csignal>
#include <thread>
#include <utility>

namespace npukit {

// Starts a thread that receives no asynchronous signal, so that the application's own threads get
// them all. `name` has at most 15 characters. Throws std::system_error if no thread can be had.
template <typename Body>
std::jthread start_thread(const char* name, Body body) {
  struct SignalBlock {
    sigset_t previous{};
    SignalBlock() {
      sigset_t blocked;
      sigfillset(&blocked);
      for (const int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) sigdelset(&blocked, fault);
      pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    }
    ~SignalBlock() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  } const block;
  return std::jthread([name, body = std::move(body)](const std::stop_token& stop) mutable {
    pthread_setname_np(pthread_self(), name);
    body(stop);
  });
}

// For the body of a spin loop.
inline void cpu_relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield" ::: "memory");
#endif
}

}  // namespace npukit
