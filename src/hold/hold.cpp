#include "npukit/hold.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <condition_variable>
#include <ctime>
#include <map>
#include <mutex>
#include <set>
#include <system_error>

#include "base/duration.h"
#include "base/errors.h"
#include "base/log.h"
#include "base/size.h"
#include "base/thread.h"
#include "device/own_threads.h"
#include "device/runtime.h"
#include "device/scope_exit.h"
#include "hold/filler.h"
#include "hold/options.h"
#include "hold/picker.h"
#include "hold/registry.h"
#include "hold/visible_devices.h"

namespace npukit {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::milliseconds kPollInterval(100);
// Free memory can stay the same and yet become usable. But CANN logs each failed allocation.
constexpr std::chrono::seconds kBlindRetryInterval(5);

bool is_settled(const DeviceHold& one) {
  return one.state != HoldState::Filling && one.state != HoldState::Waiting;
}

}  // namespace

// A thread for each device fills it, and later frees it. One more keeps the record, and does the
// closing, whoever asked for the release. With a count, one thread first picks the devices.
class Hold::Holder {
 public:
  Holder(HoldOptions options, std::unique_ptr<device::Runtime> runtime)
      : runtime_name(runtime->name()), options_(std::move(options)), runtime_(std::move(runtime)) {}

  ~Holder() {
    stop_.request_stop();
    if (!keeper_.joinable()) close();
  }

  Status start() {
    NPUKIT_TRY(hold::check_visible_devices(runtime_name));
    NPUKIT_ASSIGN(device_count_, runtime_->device_count());
    NPUKIT_TRY(hold::check_visible_devices(runtime_name, device_count_));
    std::set<int> ids(options_.devices.begin(), options_.devices.end());
    for (int device = 0; options_.devices.empty() && device < device_count_; ++device)
      ids.insert(device);
    if (ids.empty()) return fail(ErrorCode::Device, "no {} device is visible", runtime_name);
    if (options_.count > 0 && std::max(options_.count - 1, *ids.rbegin()) >= device_count_) {
      return fail(ErrorCode::InvalidArgument, "{}: {}",
                  options_.count > device_count_
                      ? fmt::format("the count is {}", options_.count)
                      : fmt::format("there is no device {}", *ids.rbegin()),
                  shown_devices());
    }

    listing_ = {.pid = pid,
                .started = std::time(nullptr),
                .runtime = runtime_name,
                .label = options_.label};
    for (const int device : ids) {
      devices_.push_back({.device = device});
      host_devices_[device] = hold::host_device(runtime_name, device);
    }
    (void)list_holds();  // It sweeps away the records of holders that were killed.
    if (const Status listed = publish(); !listed) {
      log(LogLevel::Warning, "this hold will not be listed: {}", listed.error().message);
    }
    try {
      if (options_.count > 0) {
        fillers_.push_back(start_thread(
            "npukit-pick", [this, ids](const auto&) { pick_and_serve({ids.begin(), ids.end()}); }));
      } else {
        for (DeviceHold& one : devices_)
          fillers_.push_back(
              start_thread("npukit-fill", [this, &one](const auto&) { serve(one); }));
      }
      keeper_ = start_thread("npukit-hold", [this](const auto&) { keep(); });
    } catch (const std::system_error& error) {
      return fail_errno(error.code().value(), "start a thread");
    }
    return {};
  }

  bool wait_until_settled(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, std::min(timeout, kLongestDuration), [&] {
      return stop_.stop_requested() ? released_ : std::ranges::all_of(devices_, is_settled);
    });
  }

  Status status() {
    const std::scoped_lock lock(mutex_);
    std::string message = why_not_picked_;
    for (const DeviceHold& one : devices_) {
      if (one.state == HoldState::Held || one.state == HoldState::Released) continue;
      if (is_settled(one) && one.problem.empty()) continue;
      message += fmt::format("{}device {}: {}", message.empty() ? "" : "; ", one.device,
                             is_settled(one) ? one.problem : to_string(one.state));
    }
    if (message.empty()) return {};
    return Failure(Error{first_failure_.value_or(ErrorCode::Busy), std::move(message)});
  }

  std::vector<DeviceHold> devices() {
    const std::scoped_lock lock(mutex_);
    return devices_;
  }

  bool is_released() {
    const std::scoped_lock lock(mutex_);
    return released_;
  }

  Status release() {
    stop_.request_stop();
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return released_; });
    return release_outcome_;
  }

  // In a forked child there are no threads, and the lock may be stuck.
  [[nodiscard]] bool is_inherited() const { return getpid() != pid; }

  const pid_t pid = getpid();
  const std::string id = hold::new_hold_id();
  const std::string runtime_name;

 private:
  template <typename Change>
  void update(const Change& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  // False if the hold is to be released.
  bool pause(std::chrono::milliseconds time = kPollInterval) {
    std::unique_lock lock(mutex_);
    stopping_.wait_for(lock, stop_.get_token(), time, [] { return false; });
    return !stop_.stop_requested();
  }

  [[nodiscard]] std::string shown_devices() const {
    return fmt::format("the {} runtime shows {} device{}", runtime_name, device_count_,
                       device_count_ == 1 ? "" : "s");
  }

  [[nodiscard]] Clock::time_point deadline_from_now() const {
    return options_.timeout ? Clock::now() + *options_.timeout : Clock::time_point::max();
  }

  // Under the lock.
  DeviceHold& entry_of(int device) {
    return *std::ranges::find(devices_, device, &DeviceHold::device);
  }

  void show_progress(int device, const hold::Filler::Figures& figures) {
    const std::scoped_lock lock(mutex_);
    DeviceHold& one = entry_of(device);
    one.requested_bytes = figures.requested_bytes;
    one.held_bytes = figures.held_bytes;
    one.free_bytes = figures.memory.free_bytes;
    one.total_bytes = figures.memory.total_bytes;
  }

  void serve(DeviceHold& one) {
    device::mark_own_thread();
    hold::Filler filler(*runtime_, one.device, options_, stop_.get_token(),
                        std::bind_front(&Holder::show_progress, this, one.device));
    const Status filled = fill(filler, one);
    update([&] {
      settle(one, filled);
      (void)publish();  // So that whoever learns that the fill has ended finds it listed so.
    });
    hold_until_released(one.device, filler, filled.has_value());
  }

  void hold_until_released(int device, hold::Filler& filler, bool filled) {
    const bool follows = filled && options_.wait && options_.amount.kind == HoldAmount::Kind::Leave;
    while (pause(follows ? kPollInterval : std::chrono::hours(1))) {
      if (follows && filler.has_gained_memory()) (void)filler.take();
    }
    const Status freed = filler.free_all();
    update([&] {
      if (filled) entry_of(device).state = HoldState::Released;
      device::keep_first_failure(release_outcome_, freed);
    });
  }

  void pick_and_serve(const std::vector<int>& ids) {
    hold::Picker picker(*runtime_, ids, options_, stop_.get_token(),
                        std::bind_front(&Holder::show_progress, this));
    const auto picked = wait_to_pick(picker);
    if (!picked) return update([&] { settle_unpicked(picker, picked.error()); });
    update([&] {
      for (const auto* one : *picked) entry_of(one->device).state = HoldState::Held;
      std::erase_if(devices_, [](const DeviceHold& one) { return one.state != HoldState::Held; });
      (void)publish();
    });
    hold::Picker::in_parallel(
        *picked, [&](auto& one) { hold_until_released(one.device, one.filler, true); });
  }

  Result<hold::Picker::Candidates> wait_to_pick(hold::Picker& picker) {
    const auto deadline = deadline_from_now();
    for (;;) {
      auto picked = picker.pick();
      if (picked || picked.error().code != ErrorCode::OutOfMemory || !options_.wait) return picked;
      const std::string& cause = picked.error().message;
      if (!picker.could_succeed())
        return fail(ErrorCode::OutOfMemory, "waiting cannot help: {}", cause);
      if (Clock::now() >= deadline) return fail(ErrorCode::OutOfMemory, "timed out: {}", cause);
      update([&] {
        for (DeviceHold& one : devices_) one.state = HoldState::Waiting;
      });
      if (!pause()) return fail(ErrorCode::Closed, "released while it waited for memory");
    }
  }

  // Under the lock. A device that had the memory is short too, but has no problem of its own.
  void settle_unpicked(const hold::Picker& picker, const Error& error) {
    first_failure_ = error.code;
    why_not_picked_ = error.message;
    for (const hold::Picker::Candidate& candidate : picker.candidates()) {
      DeviceHold& one = entry_of(candidate.device);
      one.state = HoldState::Short;
      if (!candidate.outcome) settle(one, candidate.outcome);
    }
    stop_.request_stop();
  }

  Status fill(hold::Filler& filler, DeviceHold& one) {
    if (one.device >= device_count_)
      return fail(ErrorCode::InvalidArgument, "there is no such device: {}", shown_devices());
    const auto deadline = deadline_from_now();
    for (;;) {
      Status taken = filler.take();
      if (taken || taken.error().code != ErrorCode::OutOfMemory || !options_.wait) return taken;
      if (!filler.could_fit())
        return fail(ErrorCode::OutOfMemory, "waiting cannot help: the device is smaller than that");
      if (Clock::now() >= deadline)
        return fail(ErrorCode::OutOfMemory, "timed out waiting for memory");
      update([&] { one.state = HoldState::Waiting; });
      const auto retry = std::min(deadline, Clock::now() + kBlindRetryInterval);
      do {
        if (!pause()) return fail(ErrorCode::Closed, "released while it waited for memory");
      } while (!filler.has_gained_memory() && Clock::now() < retry);
    }
  }

  // Under the lock.
  void settle(DeviceHold& one, const Status& filled) {
    if (filled) {
      one.state = HoldState::Held;
      return;
    }
    const auto& [code, cause] = filled.error();
    const bool is_short = code == ErrorCode::OutOfMemory || code == ErrorCode::Closed;
    one.state = is_short ? HoldState::Short : HoldState::Failed;
    one.problem = cause;
    if (options_.count == 0 && one.total_bytes != 0 && one.held_bytes < one.requested_bytes) {
      one.problem = fmt::format("got {} of {} ({} short): {}", format_size(one.held_bytes),
                                format_size(one.requested_bytes),
                                format_size(one.requested_bytes - one.held_bytes), cause);
    }
    if (!first_failure_) first_failure_ = code;
    if (options_.strict) stop_.request_stop();
  }

  // Under the lock, once there are threads.
  Status publish() {
    listing_.devices.clear();
    for (const DeviceHold& one : devices_) {
      listing_.devices.push_back({one.device, host_devices_[one.device], to_string(one.state),
                                  one.requested_bytes, one.held_bytes});
    }
    return record_->publish(listing_);
  }

  void keep() {
    device::mark_own_thread();
    while (pause()) {
      const std::scoped_lock lock(mutex_);
      if (record_->is_asked_to_release()) break;
      (void)publish();
    }
    stop_.request_stop();
    close();
  }

  void close() {
    fillers_.clear();
    const Status closed =
        runtime_->close(options_.finalise_runtime ? device::Finalise::Yes : device::Finalise::No);
    record_.reset();
    update([&] {
      device::keep_first_failure(release_outcome_, closed);
      released_ = true;
    });
  }

  const HoldOptions options_;
  const std::unique_ptr<device::Runtime> runtime_;
  int device_count_ = 0;
  HoldListing listing_;
  std::map<int, std::string> host_devices_;
  std::optional<hold::Record> record_{id};
  std::stop_source stop_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::condition_variable_any stopping_;
  std::vector<DeviceHold> devices_;
  std::optional<ErrorCode> first_failure_;
  std::string why_not_picked_;
  Status release_outcome_;
  bool released_ = false;

  std::vector<std::jthread> fillers_;
  std::jthread keeper_;
};

const char* to_string(HoldState state) {
  constexpr std::array kNames = {"filling", "waiting", "held", "short", "failed", "released"};
  return kNames.at(static_cast<std::size_t>(state));
}

Result<Hold> Hold::acquire(const HoldOptions& options) {
  NPUKIT_ASSIGN(Hold started, start(options));
  while (!started.wait_until_settled(std::chrono::hours(1))) {
  }
  if (options.strict) NPUKIT_TRY(started.status());
  return started;
}

Result<Hold> Hold::start(const HoldOptions& options) {
  NPUKIT_TRY(hold::check(options));
  // A runtime of its own, so that releasing can close the devices.
  NPUKIT_ASSIGN(auto runtime,
                device::load_runtime(options.runtime.empty() ? device::default_runtime_name()
                                                             : options.runtime));
  std::unique_ptr<Holder, Delete> holder(new Holder(options, std::move(runtime)));
  NPUKIT_TRY(holder->start());
  return Hold(std::move(holder));
}

void Hold::Delete::operator()(Holder* holder) const {
  if (!holder->is_inherited()) delete holder;
}

Hold::Hold(std::unique_ptr<Holder, Delete> holder) : holder_(std::move(holder)) {}
Hold::Hold(Hold&&) noexcept = default;
Hold& Hold::operator=(Hold&&) noexcept = default;
Hold::~Hold() = default;

bool Hold::wait_until_settled(std::chrono::milliseconds timeout) const {
  return holder_->is_inherited() || holder_->wait_until_settled(timeout);
}

Status Hold::status() const {
  if (holder_->is_inherited()) return fail(ErrorCode::Closed, "a forked child holds nothing");
  return holder_->status();
}

std::vector<DeviceHold> Hold::devices() const {
  return holder_->is_inherited() ? std::vector<DeviceHold>{} : holder_->devices();
}

bool Hold::is_released() const { return holder_->is_inherited() || holder_->is_released(); }
const std::string& Hold::id() const { return holder_->id; }
const std::string& Hold::runtime() const { return holder_->runtime_name; }
Status Hold::release() { return holder_->is_inherited() ? Status{} : holder_->release(); }

}  // namespace npukit
