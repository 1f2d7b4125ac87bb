#include "store/agent/peer_checker.h"

#include "base/log.h"
#include "base/text.h"
#include "store/core/fan_out.h"
#include "store/core/net/address.h"

namespace npukit::store {
namespace {

// An agent asks this many, so a check costs the same in a cluster of any size.
constexpr std::size_t kPeersAsked = 8;
constexpr std::chrono::seconds kPauseWhileGood{5};
constexpr std::chrono::seconds kPauseOtherwise{1};

PeerReport check_peer(const Host& host, Incarnation own) {
  const auto peer = host.connect_anew();
  if (!peer) return {&host, Failure(peer.error()), fail(ErrorCode::Unreachable, "not asked")};
  const std::string text = std::to_string(own);
  const std::string_view key = text;
  return {&host, {}, (*peer)->act(Action::CallBack, {&key, 1}).front()};
}

// Each host picks its own, whatever their ranks, and keeps them while they stay.
std::vector<std::shared_ptr<Host>> sample_of(std::vector<std::shared_ptr<Host>> hosts,
                                             std::uint64_t own_pool) {
  std::ranges::sort(hosts, {}, [&](const std::shared_ptr<Host>& host) {
    return XXH3_64bits_withSeed(&host->pool_id, sizeof host->pool_id, own_pool);
  });
  hosts.resize(std::min(hosts.size(), kPeersAsked));
  return hosts;
}

// Another agent may answer at the address. A full one is there, and System says nothing.
bool proves_unreachable(const Error& error) {
  return error.code != ErrorCode::Busy && error.code != ErrorCode::System;
}

}  // namespace

std::vector<PeerReport> check_peers(std::span<const std::shared_ptr<Host>> hosts, Incarnation own) {
  std::vector<PeerReport> reports;
  for (const std::shared_ptr<Host>& host : hosts) reports.push_back({host.get()});
  for_each_at_once(
      reports, [&](PeerReport& report) { report = check_peer(*report.host, own); }, kHostsAtOnce);
  return reports;
}

Standing judge(const Evidence& evidence) {
  // The majority has the right secret, and this host votes for its own. Of two hosts that disagree,
  // the newcomer is taken to be wrong.
  const int agreeing = evidence.accepting + 1;
  const bool is_newcomer =
      evidence.accepting == 0 && evidence.is_refused_by_older && !evidence.was_ever_reached;
  if (evidence.refusing > agreeing || is_newcomer) return Standing::Refused;
  if (evidence.not_reaching > evidence.reaching) return Standing::Unreachable;
  // What follows is weaker than any peer's word: behind NAT, a host may not reach itself.
  if (evidence.reaching > 0 || evidence.was_ever_reached) return Standing::Good;
  if (evidence.is_loopback_only) return Standing::LoopbackOnly;
  if (!evidence.reaches_itself) return Standing::Unreachable;
  const bool is_isolated = evidence.silent > 1 && evidence.accepting + evidence.refusing == 0;
  return is_isolated ? Standing::Isolated : Standing::Good;
}

void PeerChecker::reached_directory_from(const std::string& local_host) {
  directory_is_remote_ = !net::is_loopback(net::join_address(local_host, "0"));
}

Status PeerChecker::call_back(std::string_view incarnation, const std::function<void()>& refresh) {
  was_ever_reached_ = true;
  const Incarnation wanted = parse_integer<Incarnation>(incarnation).value_or(0);
  if (!cache_.cluster.view()->by_incarnation.contains(wanted)) refresh();
  const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
  const auto host = view->by_incarnation.find(wanted);
  if (host == view->by_incarnation.end()) return fail(ErrorCode::Busy, "it knows no such host");
  const auto peer = host->second->connect_anew();
  if (peer) return {};
  return fail(proves_unreachable(peer.error()) ? ErrorCode::NotFound : ErrorCode::Busy, "{}",
              peer.error().message);
}

Standing PeerChecker::check(const AgentConfig& config, std::span<const std::shared_ptr<Host>> hosts,
                            std::string& first_failure) {
  Evidence evidence;
  for (const PeerReport& report : check_peers(hosts, config.incarnation)) {
    const bool refuses = report.failed_with(ErrorCode::PermissionDenied);
    evidence.accepting += report.connected ? 1 : 0;
    evidence.refusing += refuses ? 1 : 0;
    evidence.silent += report.failed_with(ErrorCode::Unreachable) ? 1 : 0;
    evidence.reaching += report.called_back ? 1 : 0;
    evidence.not_reaching += is_miss(report.called_back) ? 1 : 0;
    if (refuses && older_pools_.contains(report.host->pool_id)) evidence.is_refused_by_older = true;
    const Status& failure = report.connected ? report.called_back : report.connected;
    if (failure || !first_failure.empty()) continue;
    first_failure = fmt::format("{} {}: {}", report.connected ? "called back by" : "calling",
                                report.host->record.name, failure.error().message);
  }
  if (evidence.reaching > 0) was_ever_reached_ = true;
  evidence.was_ever_reached = was_ever_reached_;
  evidence.is_loopback_only = directory_is_remote_ && net::is_loopback(config.address);
  if (!evidence.was_ever_reached && advertises_another_address_) {
    const auto self = Peer::connect({.address = config.address,
                                     .security = config.security,
                                     .pool_id = cache_.pool.attachment->pool_id(),
                                     .streams = 1});
    evidence.reaches_itself = self || !proves_unreachable(self.error());
    if (!self && first_failure.empty()) first_failure = "calling itself: " + self.error().message;
  }
  return judge(evidence);
}

void PeerChecker::check_if_due() {
  if (!cache_.cluster.directory_is_up(TimeoutKind::Transfer)) return;
  const std::shared_ptr<const ClusterView> view = cache_.cluster.view();
  if (last_found_ == Standing::Unchecked) {
    for (const std::shared_ptr<Host>& host : view->others) older_pools_.insert(host->pool_id);
  }
  const auto hosts = sample_of(view->others, cache_.pool.attachment->pool_id());
  std::vector<Incarnation> asked(hosts.size());
  std::ranges::transform(hosts, asked.begin(), [](auto& host) { return host->record.incarnation; });
  if (std::exchange(last_asked_, asked) == asked && Clock::now() < next_check_) return;

  std::string first_failure;
  const Standing found = check(*view->config, hosts, first_failure);
  const bool is_good = found == Standing::Good;
  next_check_ = Clock::now() + (is_good ? kPauseWhileGood : kPauseOtherwise);
  // A fault counts when it has been found twice running, since one timeout may be chance.
  if (std::exchange(last_found_, found) != found && !is_good) return;
  const auto number = static_cast<std::uint32_t>(found);
  if (cache_.pool.control.standing.exchange(number) != number && !is_good) {
    log(LogLevel::Warning, "pool '{}' is not ready to share its keys: {}",
        cache_.pool.attachment->name(),
        first_failure.empty() ? "it listens on loopback" : first_failure);
  }
}

}  // namespace npukit::store
