#include "store/agent/election.h"

#include "base/log.h"
#include "store/agent/agent.h"
#include "store/agent/repeat.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;

constexpr auto kStandbyPause = 100ms;
constexpr auto kHandOverTimeout = 10s;
constexpr auto kStartTimeout = 700ms;

bool has_tls(const TlsFiles& files) { return !files.certificate.empty(); }

// Waits for an agent without TLS to give way, if it is one that does.
Status rule_out_clear_text(Cache& cache) {
  ControlBlock& control = cache.pool.control;
  control.flags.fetch_or(ControlBlock::kTlsOnly);
  const auto is_served_in_clear = [&] {
    const std::shared_ptr<const AgentConfig> config = cache.pool.agent.config();
    return cache.pool.attachment->is_alive(control.agent.load()) &&
           !config->directory_url.empty() && !has_tls(config->security.tls);
  };
  const Deadline end = Clock::now() + kHandOverTimeout;
  while (is_served_in_clear()) {
    if (control.standby_agent != control.agent || Clock::now() >= end) {
      return fail(ErrorCode::Incompatible,
                  "TLS was asked for, but the agent of pool '{}' serves it without",
                  cache.pool.attachment->name());
    }
    std::this_thread::sleep_for(10ms);
  }
  return {};
}

}  // namespace

AgentElection::AgentElection(std::shared_ptr<Cache> cache, AgentSettings settings)
    : cache_(std::move(cache)), settings_(std::move(settings)) {}

Result<std::unique_ptr<AgentElection>> AgentElection::enter(std::shared_ptr<Cache> cache,
                                                            const AgentOptions& options) {
  const ControlBlock& control = cache->pool.control;
  // This comes first, so that it holds even if the TLS files turn out to be bad.
  if (options.standby && has_tls(options.tls)) NPUKIT_TRY(rule_out_clear_text(*cache));
  NPUKIT_ASSIGN(AgentSettings settings, AgentSettings::from(options));
  if (!options.standby && settings.directory && !has_tls(options.tls) &&
      control.has(ControlBlock::kTlsOnly)) {
    return fail(ErrorCode::Incompatible,
                "a client of pool '{}' has asked for TLS, so its agent needs TLS too",
                cache->pool.attachment->name());
  }
  auto election = std::make_unique<AgentElection>(std::move(cache), std::move(settings));
  if (options.standby) {
    NPUKIT_TRY(election->try_to_win());
    election->standby_ =
        repeat("npukit-standby", kStandbyPause, [self = election.get()] { self->stand_by(); });
  } else {
    NPUKIT_TRY(election->take_over());
  }
  const Deadline end = Clock::now() + kStartTimeout;
  while (control.settled.load() == 0 && Clock::now() < end) {
    std::this_thread::sleep_for(2ms);
  }
  return election;
}

AgentElection::~AgentElection() {
  standby_ = {};
  resign();
}

void AgentElection::resign() {
  if (!agent_) return;
  agent_.reset();
  cache_->pool.control.agent.store(0);
}

Status AgentElection::take_over() {
  ControlBlock& control = cache_->pool.control;
  ClientId self = cache_->pool.attachment->client();
  const Deadline end = Clock::now() + kHandOverTimeout;
  Result<bool> taken = try_to_win();
  while (taken == false && Clock::now() < end) {
    const ClientId current = control.agent.load();
    control.candidate.store(self);
    std::this_thread::sleep_for(10ms);
    if (cache_->pool.attachment->is_alive(current) && control.agent == current &&
        control.standby_agent != current)
      break;
    taken = try_to_win();
  }
  control.candidate.compare_exchange_strong(self, 0);
  NPUKIT_TRY(taken);
  if (*taken) return {};
  return fail(ErrorCode::Busy, "pool '{}' has an agent already", cache_->pool.attachment->name());
}

Result<bool> AgentElection::try_to_win() {
  ControlBlock& control = cache_->pool.control;
  const Attachment& attachment = *cache_->pool.attachment;
  const bool gives_way = settings_.options.standby;
  ClientId current = control.agent.load();
  if (attachment.is_alive(current) || must_give_way() ||
      !control.agent.compare_exchange_strong(current, attachment.client())) {
    return false;
  }
  control.standby_agent.store(gives_way ? attachment.client() : 0);
  auto started = Agent::start(*cache_, settings_);
  if (!started) {
    control.agent.store(0);
    return Failure(std::move(started.error()));
  }
  agent_ = std::move(*started);
  return true;
}

bool AgentElection::must_give_way() const {
  const ControlBlock& control = cache_->pool.control;
  const AgentOptions& options = settings_.options;
  return options.standby && (cache_->pool.attachment->is_alive(control.candidate.load()) ||
                             (control.has(ControlBlock::kTlsOnly) && !has_tls(options.tls)));
}

void AgentElection::stand_by() {
  if (!cache_->pool.attachment->usable() || must_give_way()) {
    resign();
    return;
  }
  if (agent_) return;
  const Result<bool> taken = try_to_win();
  if (!taken && std::exchange(last_problem_, taken.error().message) != taken.error().message) {
    log(LogLevel::Warning, "cannot take over as the agent: {}", last_problem_);
  }
}

}  // namespace npukit::store
