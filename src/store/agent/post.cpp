#include "store/agent/post.h"

#include "base/log.h"
#include "store/agent/agent.h"
#include "store/agent/repeat.h"

namespace npukit::store {
namespace {

using namespace std::chrono_literals;

constexpr auto kStandbyPause = 100ms;
constexpr auto kLongestHandOver = 10s;
constexpr auto kLongestSettling = 700ms;

bool has_tls(const TlsFiles& files) { return !files.certificate.empty(); }

// Waits for an agent without TLS to give way, if it is one that does.
Status rule_out_clear_text(Session& session) {
  Board& board = session.index.board;
  board.flags.fetch_or(Board::kTlsOnly);
  const auto is_served_in_clear = [&] {
    const std::shared_ptr<const Surroundings> around = session.links.surroundings();
    return session.attachment->is_alive(board.agent.load()) &&
           !around->notice.directory_url.empty() && !has_tls(around->notice.security.tls);
  };
  const Deadline end = Deadline::clock::now() + kLongestHandOver;
  while (is_served_in_clear()) {
    if (board.stand_in != board.agent || Deadline::clock::now() >= end) {
      return fail(ErrorCode::Incompatible,
                  "TLS was asked for, but the agent of pool '{}' serves it without",
                  session.attachment->name());
    }
    std::this_thread::sleep_for(10ms);
  }
  return {};
}

}  // namespace

AgentPost::AgentPost(std::shared_ptr<Session> session, AgentSettings settings)
    : session_(std::move(session)), settings_(std::move(settings)) {}

Result<std::unique_ptr<AgentPost>> AgentPost::apply(std::shared_ptr<Session> session,
                                                    const AgentOptions& options) {
  const Board& board = session->index.board;
  // Also if the files turn out to be bad.
  if (options.standby && has_tls(options.tls)) NPUKIT_TRY(rule_out_clear_text(*session));
  NPUKIT_ASSIGN(AgentSettings settings, AgentSettings::from(options));
  if (!options.standby && settings.directory && !has_tls(options.tls) &&
      board.has(Board::kTlsOnly)) {
    return fail(ErrorCode::Incompatible,
                "a client of pool '{}' has asked for TLS, so its agent needs TLS too",
                session->attachment->name());
  }
  auto post = std::make_unique<AgentPost>(std::move(session), std::move(settings));
  if (options.standby) {
    NPUKIT_TRY(post->try_to_take());
    post->standby_ =
        repeat("npukit-standby", kStandbyPause, [self = post.get()] { self->stand_by(); });
  } else {
    NPUKIT_TRY(post->claim());
  }
  const Deadline end = Deadline::clock::now() + kLongestSettling;
  while (board.settled.load() == 0 && Deadline::clock::now() < end) {
    std::this_thread::sleep_for(2ms);
  }
  return post;
}

AgentPost::~AgentPost() {
  standby_ = {};
  resign();
}

void AgentPost::resign() {
  if (!agent_) return;
  agent_.reset();
  session_->index.board.agent.store(0);
}

Status AgentPost::claim() {
  Board& board = session_->index.board;
  ClientId self = session_->attachment->client();
  const Deadline end = Deadline::clock::now() + kLongestHandOver;
  Result<bool> taken = try_to_take();
  while (taken == false && Deadline::clock::now() < end) {
    const ClientId holder = board.agent.load();
    board.claimant.store(self);
    std::this_thread::sleep_for(10ms);
    if (session_->attachment->is_alive(holder) && board.agent == holder && board.stand_in != holder)
      break;
    taken = try_to_take();
  }
  board.claimant.compare_exchange_strong(self, 0);
  NPUKIT_TRY(taken);
  if (*taken) return {};
  return fail(ErrorCode::Busy, "pool '{}' has an agent already", session_->attachment->name());
}

Result<bool> AgentPost::try_to_take() {
  Board& board = session_->index.board;
  const Attachment& attachment = *session_->attachment;
  const bool gives_way = settings_.options.standby;
  std::atomic<ClientId>& post = board.agent;
  ClientId holder = post.load();
  if (attachment.is_alive(holder) || must_give_way() ||
      !post.compare_exchange_strong(holder, attachment.client())) {
    return false;
  }
  board.stand_in.store(gives_way ? attachment.client() : 0);
  auto started = Agent::start(*session_, settings_);
  if (!started) {
    post.store(0);
    return Failure(std::move(started.error()));
  }
  agent_ = std::move(*started);
  return true;
}

bool AgentPost::must_give_way() const {
  const Board& board = session_->index.board;
  const AgentOptions& options = settings_.options;
  return options.standby && (session_->attachment->is_alive(board.claimant.load()) ||
                             (board.has(Board::kTlsOnly) && !has_tls(options.tls)));
}

void AgentPost::stand_by() {
  if (!session_->attachment->usable() || must_give_way()) {
    resign();
    return;
  }
  if (agent_) return;
  const Result<bool> taken = try_to_take();
  if (!taken && std::exchange(last_problem_, taken.error().message) != taken.error().message) {
    log(LogLevel::Warning, "cannot take over as the agent: {}", last_problem_);
  }
}

}  // namespace npukit::store
