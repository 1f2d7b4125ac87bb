#include <unistd.h>

#include <mutex>
#include <set>

#include "base/environment.h"
#include "base/log.h"
#include "npukit/profile.h"
#include "profile/record/recording.h"
#include "profile/record/result_folder.h"

namespace npukit::profile {
namespace {

Status validate(const SessionOptions& options) {
  const std::set<std::uint32_t> distinct(options.devices.begin(), options.devices.end());
  if (distinct.empty() || distinct.size() != options.devices.size()) {
    return fail(ErrorCode::InvalidArgument, "name at least one device to record, and each once");
  }
  if (options.collect == 0) return fail(ErrorCode::InvalidArgument, "there is nothing to collect");
  if (options.export_timeout.count() <= 0) {
    return fail(ErrorCode::InvalidArgument, "the export timeout must be above 0");
  }
  return {};
}

void log_failure(const Status& status) {
  if (!status) write_log(LogLevel::Warning, status.error().message);
}

}  // namespace

class Session::State {
 public:
  State(SessionOptions settings, const Api& api, ResultFolder claimed)
      : options(std::move(settings)), recording(api), folder(std::move(claimed)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    log_failure(locked([&] {
      Status stopped = recording.stop();
      folder.leave();
      return stopped;
    }));
  }

  // In a forked child, where the mutex and the profiler are the parent's, it gives the default.
  template <typename Action>
  auto locked(Action action) -> decltype(action()) {
    if (getpid() != owner_) return {};
    const std::scoped_lock lock(mutex_);
    return action();
  }

  const SessionOptions options;
  Recording recording;
  ResultFolder folder;
  std::uint64_t steps_begun = 0;
  bool stopped_for_good = false;

 private:
  const pid_t owner_ = getpid();
  std::mutex mutex_;
};

Session::Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

Result<Session> Session::open(SessionOptions options) {
  NPUKIT_TRY(validate(options));
  NPUKIT_ASSIGN(const Api api, Api::load());
  if (environment("NPUKIT_SPANS") == "ascend") options.store_spans = true;
  if (options.store_spans) {
    if (!api.has_ranges()) return fail(ErrorCode::Unsupported, "this CANN has no named ranges");
    options.collect |= collect::kRanges;
  }
  NPUKIT_ASSIGN(ResultFolder folder, ResultFolder::claim(options.path));
  options.path = folder.path();
  return Session(std::make_shared<State>(std::move(options), api, std::move(folder)));
}

Status Session::step() {
  State& state = *state_;
  return state.locked([&]() -> Status {
    const std::uint64_t index = state.steps_begun++;
    if (state.stopped_for_good || index < state.options.start_step) return {};
    const std::uint64_t recorded = index - state.options.start_step;
    if (recorded == 0) return state.recording.start(state.options);
    return recorded == state.options.steps ? state.recording.stop() : Status();
  });
}

bool Session::recording() const {
  return state_->locked([&] { return state_->recording.running(); });
}

Status Session::report(const Kernel& kernel) {
  if (kernel.name.empty()) return fail(ErrorCode::InvalidArgument, "the kernel has no name");
  Recording& recording = state_->recording;
  return state_->locked([&] { return recording.running() ? recording.report(kernel) : Status(); });
}

Result<Range> Session::range(std::string_view name) {
  if (name.empty()) return fail(ErrorCode::InvalidArgument, "the range has no name");
  if ((state_->options.collect & collect::kRanges) == 0) {
    return fail(ErrorCode::InvalidArgument,
                "this session does not collect ranges: add MSPROFTX (collect::kRanges)");
  }
  return state_->locked([&]() -> Result<Range> {
    if (!state_->recording.running()) return Range();
    NPUKIT_ASSIGN(const std::uint32_t id, state_->recording.begin_range(name));
    return Range(state_.get(), [id, session = std::weak_ptr(state_)](const void*) {
      if (const auto state = session.lock()) {
        log_failure(state->locked([&] { return state->recording.end_range(id); }));
      }
    });
  });
}

Status Session::stop() {
  return state_->locked([&] {
    state_->stopped_for_good = true;
    return state_->recording.stop();
  });
}

Status Session::finish(const Interrupted& interrupted) {
  Status all = stop();
  if (state_->locked([&] { return state_->folder.leave() && state_->folder.has_results(); })) {
    add_failure(all, export_profile(path(), state_->options.export_timeout, interrupted));
  }
  return all;
}

const std::filesystem::path& Session::path() const { return state_->options.path; }

}  // namespace npukit::profile
