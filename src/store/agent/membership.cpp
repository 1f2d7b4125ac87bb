#include "store/agent/membership.h"

#include "base/log.h"
#include "store/cluster/errands.h"
#include "store/cluster/status.h"
#include "store/net/address.h"

namespace npukit::store {
namespace {

using Clock = Deadline::clock;

// Long enough for the other agents to have noticed a new host.
constexpr std::chrono::milliseconds kTimeToBecomeKnown{250};
constexpr std::chrono::seconds kClearTimeout{30};

template <typename Run>
void for_each_at_once(std::span<const std::shared_ptr<Host>> hosts, Run run) {
  Errands errands;
  for (const std::shared_ptr<Host>& host : hosts) errands.add(*host, 0);
  errands.run([&](Host& host, std::span<const std::uint32_t>) { run(host); });
}

}  // namespace

Membership::Membership(Session& session, const AgentSettings& settings, Notice notice,
                       Duties duties)
    : session_(session),
      board_(session.index.board),
      settings_(settings),
      duties_(std::move(duties)),
      notice_(std::move(notice)) {
  const std::uint64_t epoch = board_.epoch.load();
  const std::scoped_lock lock(mutex_);
  registrar_ = Registrar::start(
      {.directory = *settings.directory,
       .pool_id = session.attachment->pool_id(),
       .name = settings.options.name,
       .last_rank = board_.rank != 0 ? std::optional(board_.rank.load() - 1) : std::nullopt,
       .epoch = epoch},
      *this);
  reporting_to_ = registrar_.get();
}

Membership::~Membership() { registrar_.reset(); }

bool Membership::has_settled() {
  const std::scoped_lock lock(mutex_);
  return Clock::now() >= settles_;
}

Result<std::string> Membership::peer_address(const std::string& local_host) {
  std::unique_lock lock(mutex_);
  Registrar& registrar = *reporting_to_;
  lock.unlock();
  Result<std::string> bound = duties_.join(registrar, local_host);
  if (!bound) {
    report_problem(bound.error());
    return bound;
  }

  std::string address = settings_.advertised(*bound, local_host);
  lock.lock();
  if (net::is_loopback(address) && !net::is_loopback(net::join_address(local_host, "0"))) {
    log(LogLevel::Warning,
        "the directory is on the network, but other hosts cannot read from {}: use --listen",
        address);
  }
  notice_.address = address;
  post();
  return address;
}

HostFigures Membership::figures() { return own_figures(session_); }

Status Membership::enter_epoch(std::uint64_t epoch, bool drop) {
  if (drop) log(LogLevel::Info, "the cluster has been cleared, so this host drops its keys");
  return duties_.enter_epoch(epoch, drop);
}

void Membership::view_changed(const ClusterView& view) {
  const std::scoped_lock lock(mutex_);
  if (!board_.has(Board::kJoined) || !notice_.problem.empty()) {
    log(LogLevel::Info, "listed as host {} in the directory at {}", view.rank,
        notice_.directory_url);
  }
  if (!board_.has(Board::kJoined)) settles_ = Clock::now() + kTimeToBecomeKnown;
  notice_.problem.clear();
  notice_.directory = view.server;
  notice_.others = view.others;
  post();
  board_.rank.store(view.rank + 1);
  board_.directory_seen_ns.store(now_ns());
  board_.flags.fetch_or(Board::kJoined | Board::kMetered);
  constexpr std::uint32_t kWithOthers = Board::kPeers | Board::kHadPeers;
  view.others.empty() ? board_.flags.fetch_and(~kWithOthers)
                      : board_.flags.fetch_or(kWithOthers | Board::kEverHadPeers);
}

void Membership::directory_answered() {
  if (!board_.has(Board::kJoined)) return;
  board_.directory_seen_ns.store(now_ns());
  const std::scoped_lock lock(mutex_);
  if (notice_.problem.empty()) return;
  log(LogLevel::Info, "the directory at {} answers again", notice_.directory_url);
  notice_.problem.clear();
  post();
}

void Membership::directory_lost(const Error& cause) {
  board_.directory_failed_ns.store(now_ns());
  report_problem(cause);
}

void Membership::report_problem(const Error& problem) {
  const std::scoped_lock lock(mutex_);
  if (problem.message == notice_.problem) return;
  // A worker's configuration always names a service, and on one host there need be none.
  const bool is_expected = settings_.options.standby && !board_.has(Board::kJoined) &&
                           problem.code == ErrorCode::Unreachable;
  log(is_expected ? LogLevel::Info : LogLevel::Warning, "pool '{}' is on its own for now: {}",
      session_.attachment->name(), problem.message);
  settles_ = std::min(settles_, Clock::now());
  notice_.problem = problem.message;
  notice_.problem_code = problem.code;
  post();
}

void Membership::post() {
  if (const Status posted = post_notice(board_, notice_); !posted) {
    log(LogLevel::Warning, "{}", posted.error().message);
  }
}

Status Membership::clear_cluster() {
  const std::shared_ptr<const Surroundings> before = session_.links.surroundings();
  if (!session_.links.directory_is_up(Patience::Transfer)) return Links::directory_down(*before);
  NPUKIT_TRY(registrar_->raise_epoch(Clock::now() + kClearTimeout));
  // In the first round the hosts drop their keys, and in the second they see one another again. One
  // that does not answer is hidden by its old epoch until it has dropped its keys too.
  for (int round = 0; round < 2; ++round) {
    for_each_at_once(before->others, [](Host& host) {
      host.ask(1, [](Peer& peer) { return peer.act(Action::Refresh, {}); });
    });
  }
  (void)registrar_->refresh(Clock::now() + std::chrono::seconds{1});  // Or else its next poll does.
  return {};
}

void Membership::probe_suspects() {
  std::vector<std::shared_ptr<Host>> suspects = session_.links.surroundings()->others;
  std::erase_if(suspects, [](const std::shared_ptr<Host>& host) { return !host->is_suspect(); });
  for_each_at_once(suspects, std::mem_fn(&Host::probe));
}

}  // namespace npukit::store
