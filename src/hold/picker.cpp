#include "hold/picker.h"

#include <algorithm>
#include <system_error>

#include "base/errors.h"
#include "base/random.h"
#include "base/size.h"
#include "base/thread.h"
#include "device/own_threads.h"
#include "hold/registry.h"

namespace npukit::hold {
namespace {

// It varies, so that two holds that cannot see each other do not collide again.
std::chrono::milliseconds retry_delay() {
  return std::chrono::milliseconds(2000 + random_id() % 3000);
}

void record_outcome(Picker::Candidate& one, Status outcome) {
  one.outcome = std::move(outcome);
  if (one.outcome) return;
  one.hopeless = one.outcome.error().code != ErrorCode::OutOfMemory || !one.filler.could_fit();
}

void look_at(Picker::Candidate& one) {
  Status looked = one.filler.look();
  const bool unchanged = one.filler.figures().memory.free_bytes <= one.free_before_failure;
  if (looked && unchanged && std::chrono::steady_clock::now() < one.retry_at) {
    looked = fail(ErrorCode::OutOfMemory, "it does not give all that it reports as free");
  }
  record_outcome(one, std::move(looked));
}

void fill_or_free(Picker::Candidate& one) {
  const std::uint64_t free = one.filler.figures().memory.free_bytes;
  record_outcome(one, one.filler.take());
  if (one.outcome) return;
  (void)one.filler.free_all();
  one.free_before_failure = free;
  one.retry_at = std::chrono::steady_clock::now() + retry_delay();
}

}  // namespace

Picker::Picker(device::Runtime& runtime, std::span<const int> devices, const HoldOptions& options,
               const std::stop_token& stop,
               const std::function<void(int, const Filler::Figures&)>& on_progress)
    : runtime_(runtime), count_(static_cast<std::size_t>(options.count)), stop_(stop) {
  for (const int device : devices) {
    candidates_.push_back(
        {device, Filler(runtime, device, options, stop, std::bind_front(on_progress, device))});
  }
}

Result<Picker::Candidates> Picker::pick() {
  Candidates picked;
  if (find_ready().size() >= count_) {
    const PickingLock turn(stop_);
    picked = fill_from(find_ready());
  }
  if (stop_.stop_requested() && picked.empty())
    return fail(ErrorCode::Closed, "released before it had picked its devices");
  if (picked.empty()) {
    const auto ready = std::ranges::count_if(
        candidates_, [](const Candidate& one) { return one.outcome.has_value(); });
    return fail(ErrorCode::OutOfMemory, "{} of {} devices had the memory, and {} {} needed", ready,
                candidates_.size(), count_, count_ == 1 ? "is" : "are");
  }
  // An open device costs memory that others could use.
  Candidates others;
  for (Candidate& one : candidates_) {
    if (std::ranges::count(picked, &one) == 0) others.push_back(&one);
  }
  in_parallel(others, [&](const Candidate& one) { (void)runtime_.close_device(one.device); });
  return picked;
}

bool Picker::could_succeed() const {
  return std::cmp_greater_equal(std::ranges::count(candidates_, false, &Candidate::hopeless),
                                count_);
}

void Picker::in_parallel(const Candidates& some, const std::function<void(Candidate&)>& work) {
  std::vector<std::jthread> threads;
  for (Candidate* const one : some) {
    try {
      threads.push_back(start_thread("npukit-fill", [&work, one](const auto&) {
        device::mark_own_thread();
        work(*one);
      }));
    } catch (const std::system_error&) {
      work(*one);  // Without threads it is only slower.
    }
  }
}

Picker::Candidates Picker::find_ready() {
  Candidates ready;
  for (Candidate& one : candidates_) {
    if (!one.hopeless) ready.push_back(&one);
  }
  in_parallel(ready, look_at);
  std::erase_if(ready, [](const Candidate* one) { return !one->outcome; });
  // Idle devices differ by a few MiB, which should not scatter the choice.
  std::ranges::stable_sort(ready, std::greater(), [](const Candidate* one) {
    return (one->filler.figures().memory.free_bytes + kGiB / 2) / kGiB;
  });
  return ready;
}

// A device that fails is replaced by the next, for as long as enough are left.
Picker::Candidates Picker::fill_from(Candidates ready) {
  Candidates full;
  while (full.size() < count_ && full.size() + ready.size() >= count_ && !stop_.stop_requested()) {
    const auto end = ready.begin() + static_cast<std::ptrdiff_t>(count_ - full.size());
    const Candidates next(ready.begin(), end);
    ready.erase(ready.begin(), end);
    in_parallel(next, fill_or_free);
    std::ranges::copy_if(next, std::back_inserter(full),
                         [](const Candidate* one) { return one->outcome.has_value(); });
  }
  if (full.size() == count_) return full;
  in_parallel(full, [](Candidate& one) { (void)one.filler.free_all(); });
  return {};
}

}  // namespace npukit::hold
