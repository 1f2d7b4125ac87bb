#include "store/agent/post.h"

#include "base/log.h"
#include "store/agent/agent.h"
#include "store/agent/repeat.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;

constexpr auto kStandbyPause = 100ms;
constexpr auto kLongestSettling = 700ms;

}  // namespace

AgentPost::AgentPost(std::shared_ptr<Session> session, AgentSettings settings)
    : session_(std::move(session)), settings_(std::move(settings)) {}

Result<std::unique_ptr<AgentPost>> AgentPost::apply(std::shared_ptr<Session> session,
                                                    const AgentOptions& options) {
  const Board& board = session->index.board;
  const std::string pool = session->attachment->name();
  NPUKIT_ASSIGN(AgentSettings settings, AgentSettings::from(options));
  auto post = std::make_unique<AgentPost>(std::move(session), std::move(settings));
  NPUKIT_ASSIGN(const bool taken, post->try_to_take());
  if (!taken) {
    if (!options.standby) return fail(ErrorCode::Busy, "pool '{}' has an agent already", pool);
    post->standby_ = repeat("npukit-standby", kStandbyPause, [self = post.get()] { self->stand_by(); });
  }
  const Deadline end = Deadline::clock::now() + kLongestSettling;
  while (board.settled.load() == 0 && Deadline::clock::now() < end) std::this_thread::sleep_for(2ms);
  return post;
}

AgentPost::~AgentPost() {
  standby_ = {};
  if (!agent_) return;
  agent_.reset();
  session_->index.board.agent.store(0);
}

Result<bool> AgentPost::try_to_take() {
  std::atomic<ClientId>& post = session_->index.board.agent;
  ClientId holder = post.load();
  if (session_->attachment->is_alive(holder) ||
      !post.compare_exchange_strong(holder, session_->attachment->client())) {
    return false;
  }
  auto started = Agent::start(*session_, settings_);
  if (!started) {
    post.store(0);
    return Failure(std::move(started.error()));
  }
  agent_ = std::move(*started);
  return true;
}

void AgentPost::stand_by() {
  if (agent_ || !session_->attachment->usable()) return;
  const Result<bool> taken = try_to_take();
  if (!taken && std::exchange(last_problem_, taken.error().message) != taken.error().message) {
    log(LogLevel::Warning, "cannot take over as the agent: {}", last_problem_);
  }
}

}  // namespace npukit::store
