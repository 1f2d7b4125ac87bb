// Before GCC 14, AddressSanitizer does not lock its allocator around a fork. A child forked while
// another thread is in there inherits the lock, and hangs. So each fork waits for a moment at which
// every other thread is asleep.
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace {

bool is_awake(const std::filesystem::directory_entry& task) {
  if (task.path().filename() == std::to_string(gettid())) return false;
  std::string stat;
  std::getline(std::ifstream(task.path() / "stat"), stat);
  return !stat.empty() && stat.find(") S ") == std::string::npos;
}

void wait_for_other_threads() {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  std::error_code ignored;
  while (std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/task", ignored),
                             is_awake) &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

[[maybe_unused]] const int kRegistered = pthread_atfork(wait_for_other_threads, nullptr, nullptr);

}  // namespace
