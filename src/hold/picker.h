// Filling any N of some devices, all at once or not at all.
#pragma once

#include <chrono>
#include <deque>

#include "hold/filler.h"

namespace npukit::hold {

// For one thread.
class Picker {
 public:
  struct Candidate {
    int device = 0;
    Filler filler;
    Status outcome;         // Why it could not be filled at the last try.
    bool hopeless = false;  // It is too small or broken.
    // After a failed fill, it is passed over until then, unless it gains memory.
    std::chrono::steady_clock::time_point retry_at;
    std::uint64_t free_before_failure = 0;
  };
  using Candidates = std::vector<Candidate*>;

  Picker(device::Runtime& runtime, std::span<const int> devices, const HoldOptions& options,
         const std::stop_token& stop,
         const std::function<void(int device, const Filler::Figures&)>& on_progress);

  // Fills `options.count` devices, those with the most free memory first, and closes the others.
  // The caller must free what was picked. After an error, nothing is held.
  Result<Candidates> pick();
  // After an error: whether memory that others free could make up for it.
  [[nodiscard]] bool could_succeed() const;
  [[nodiscard]] const std::deque<Candidate>& candidates() const { return candidates_; }

  // Runs `work` for each at once, on threads that may keep a device current.
  static void in_parallel(const Candidates& some, const std::function<void(Candidate&)>& work);

 private:
  Candidates find_ready();
  Candidates fill_from(Candidates ready);

  device::Runtime& runtime_;
  const std::size_t count_;
  const std::stop_token stop_;
  std::deque<Candidate> candidates_;
};

}  // namespace npukit::hold
