#include "store/cluster/links.h"

#include "base/log.h"
#include "base/ordering.h"

namespace npukit::store {
namespace {

using Clock = std::chrono::steady_clock;

// The agent vouches for itself and for the directory several times a second.
constexpr std::chrono::milliseconds kLongestSilence{1500};
constexpr int kLookUpsPerTransferWait = 5;
constexpr std::chrono::seconds kHostListTimeout{1};

bool is_up(const Counter& seen_ns, std::uint64_t failed_ns) {
  const std::uint64_t seen = seen_ns.load(kRelaxed);
  return seen > failed_ns && !has_passed(kLongestSilence, seen);
}

bool connects_alike(const Notice& a, const Notice& b) {
  const auto settings = [](const Notice& notice) {
    const TlsFiles& tls = notice.security.tls;
    return std::tie(notice.security.secret, tls.authority, tls.certificate, tls.key,
                    tls.key_password, tls.revocations, notice.ucx, notice.streams);
  };
  return settings(a) == settings(b);
}

}  // namespace

Result<std::shared_ptr<Peer>> Host::peer() {
  const std::scoped_lock lock(mutex_);
  if (!peer_) {
    auto made = Peer::make(options_);
    if (!made) {
      const Failure failure = fail(ErrorCode::Unreachable, "{}", made.error().message);
      suspect(failure.value());
      return failure;
    }
    if (is_retired_) return std::move(*made);
    peer_ = std::move(*made);
  }
  return peer_;
}

void Host::retire() {
  std::shared_ptr<Peer> closing;  // After the lock has gone.
  const std::scoped_lock lock(mutex_);
  is_retired_ = true;
  closing.swap(peer_);
}

void Host::suspect(const Error& cause) {
  if (is_own()) {
    suspicion_.store(now_ns(), kRelaxed);
  } else if (suspicion_.exchange(card.incarnation, kRelaxed) != card.incarnation) {
    log(LogLevel::Warning, "host {} ({}) is left out until it answers: {}", card.rank, card.name,
        cause.message);
  }
}

void Host::probe() {
  const auto connected = peer();
  if (!connected || !(*connected)->act(Action::Ping, {}).front()) return;
  Incarnation suspected = card.incarnation;
  if (suspicion_.compare_exchange_strong(suspected, 0, kRelaxed)) {
    log(LogLevel::Info, "host {} ({}) answers again", card.rank, card.name);
  }
}

Failure Host::still_silent() const {
  return fail(ErrorCode::Unreachable, "host {} ({}) at {} does not answer", card.rank, card.name,
              card.address);
}

bool Links::agent_is_up(Patience patience) const {
  return is_up(board_.agent_seen_ns,
               patience == Patience::LookUp ? board_.agent_slow_ns.load(kRelaxed) : 0);
}

bool Links::directory_is_up(Patience patience) const {
  const std::uint64_t slow_ns =
      patience == Patience::LookUp ? board_.directory_slow_ns.load(kRelaxed) : 0;
  return is_up(board_.directory_seen_ns,
               std::max(board_.directory_failed_ns.load(kRelaxed), slow_ns));
}

std::shared_ptr<const Surroundings> Links::surroundings() {
  std::unique_lock lock(mutex_);
  const std::uint64_t version = board_.notice_version.load(std::memory_order_acquire);
  if (surroundings_ && version == version_) return surroundings_;
  std::optional<Notice> notice = read_notice(board_, version);
  if (notice) version_ = version;
  if (!notice && surroundings_) return surroundings_;
  auto fresh = survey(std::move(notice).value_or(Notice{}));
  const auto outdated = std::exchange(surroundings_, fresh);
  knows_others_.store(!fresh->others.empty(), kRelaxed);
  lock.unlock();
  if (!outdated) return fresh;
  for (const auto& [incarnation, host] : outdated->by_incarnation) {
    const auto kept = fresh->by_incarnation.find(incarnation);
    if (kept == fresh->by_incarnation.end() || kept->second != host) host->retire();
  }
  return fresh;
}

std::shared_ptr<const Surroundings> Links::survey(Notice notice) const {
  auto fresh = std::make_shared<Surroundings>();
  const Surroundings* const old = surroundings_ && connects_alike(surroundings_->notice, notice)
                                      ? surroundings_.get()
                                      : nullptr;
  // Only this user can open the agent's socket, so it needs no secret.
  fresh->agent =
      surroundings_ ? surroundings_->agent
                    : std::make_shared<Host>(
                          HostCard{.pool_id = attachment_.pool_id()},
                          PeerOptions{.address = "unix:" + agent_socket_path(attachment_.pool_id()),
                                      .pool_id = attachment_.pool_id()},
                          board_.agent_slow_ns);
  for (const HostCard& card : notice.others) {
    std::shared_ptr<Host> host;
    if (old != nullptr && old->by_incarnation.contains(card.incarnation)) {
      host = old->by_incarnation.at(card.incarnation);
    }
    if (!host || host->card.rank != card.rank || host->card.address != card.address ||
        host->card.figures.capacity_bytes != card.figures.capacity_bytes) {
      host = std::make_shared<Host>(card,
                                    PeerOptions{.address = card.address,
                                                .security = notice.security,
                                                .ucx = notice.ucx,
                                                .pool_id = card.pool_id,
                                                .streams = notice.streams},
                                    board_.suspects[card.rank % kMaxHosts]);
    }
    fresh->by_incarnation.emplace(card.incarnation, host);
    fresh->others.push_back(std::move(host));
  }
  fresh->notice = std::move(notice);
  return fresh;
}

Deadline Links::deadline(const Surroundings& around, Patience patience) {
  return Clock::now() +
         around.lookup_timeout() * (patience == Patience::LookUp ? 1 : kLookUpsPerTransferWait);
}

template <typename Ask>
auto Links::with_finder(const DirectoryServer& server, Ask ask) {
  std::unique_lock lock(mutex_);
  if (server != server_) {
    idle_finders_.clear();
    server_ = server;
  }
  if (idle_finders_.empty()) idle_finders_.push_back(Finder::make(server));
  std::unique_ptr<Finder> finder = std::move(idle_finders_.back());
  idle_finders_.pop_back();
  lock.unlock();

  auto answer = ask(*finder);
  lock.lock();
  if (server == server_) idle_finders_.push_back(std::move(finder));
  return answer;
}

Result<std::vector<KeyRecord>> Links::find(const Surroundings& around, std::span<const Digest> keys,
                                           Patience patience, Deadline deadline) {
  if (!directory_is_up(patience) || Clock::now() >= deadline) return directory_down(around);
  auto records = with_finder(around.notice.directory,
                             [&](Finder& finder) { return finder.find(keys, deadline); });
  if (!records) {
    (patience == Patience::LookUp ? board_.directory_slow_ns : board_.directory_failed_ns)
        .store(now_ns(), kRelaxed);
    meter_.count_directory_timeout();
    log(LogLevel::Info, "{}", records.error().message);
  }
  return records;
}

Result<std::vector<HostCard>> Links::hosts(const Surroundings& around) {
  if (!directory_is_up(Patience::Transfer)) return directory_down(around);
  return with_finder(around.notice.directory,
                     [](Finder& finder) { return finder.hosts(Clock::now() + kHostListTimeout); });
}

Failure Links::directory_down(const Surroundings& around) {
  const std::string& problem = around.notice.problem;
  return fail(ErrorCode::Unreachable, "the directory at {} cannot be used: {}",
              around.notice.directory_url,
              problem.empty() ? "it or the pool's agent does not answer" : problem);
}

void Links::wait_until_listed() {
  if (!board_.has(Board::kPeers) || !directory_is_up(Patience::Transfer)) return;
  if (!is_up(board_.directory_seen_ns, listing_slow_ns_.load(kRelaxed))) return;
  const auto wanted = static_cast<std::uint32_t>(board_.changes.end());
  const Deadline end = deadline(*surroundings(), Patience::LookUp);
  for (bool rung = false;; rung = true) {
    const std::uint32_t listed = board_.listed.load(std::memory_order_acquire);
    if (static_cast<std::int32_t>(listed - wanted) >= 0) return;
    const auto left = end - Clock::now();
    if (left <= Clock::duration::zero()) break;
    if (!rung) board_.ring_bell();
    futex_wait(board_.listed, listed, left);
  }
  listing_slow_ns_.store(now_ns(), kRelaxed);
  meter_.count_directory_timeout();
}

}  // namespace npukit::store
