#include "store/tiers/remote/cluster.h"

#include "base/log.h"
#include "base/ordering.h"

namespace npukit::store {
namespace {

constexpr std::chrono::seconds kHostListTimeout{1};
constexpr std::chrono::seconds kFindCopiesTimeout{1};

bool connects_alike(const AgentConfig& a, const AgentConfig& b) {
  const auto settings = [](const AgentConfig& config) {
    const TlsFiles& tls = config.security.tls;
    return std::tie(config.security.secret, tls.authority, tls.certificate, tls.key,
                    tls.key_password, tls.revocations, config.ucx, config.streams);
  };
  return settings(a) == settings(b);
}

}  // namespace

bool Cluster::directory_is_up(TimeoutKind timeout) const {
  const std::uint64_t slow_ns = timeout == TimeoutKind::LookUp ? slow_ns_.load(kRelaxed) : 0;
  return has_heartbeat(
      control_.directory_seen_ns,
      std::max({control_.directory_failed_ns.load(kRelaxed), failed_ns_.load(kRelaxed), slow_ns}));
}

std::shared_ptr<const ClusterView> Cluster::view() {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const AgentConfig> config = pool_.agent.config();
  if (view_ && view_->config == config) return view_;
  auto fresh = make_view(std::move(config));
  const auto outdated = std::exchange(view_, fresh);
  knows_others_.store(!fresh->others.empty(), kRelaxed);
  lock.unlock();
  if (!outdated) return fresh;
  for (const auto& [incarnation, host] : outdated->by_incarnation) {
    const auto kept = fresh->by_incarnation.find(incarnation);
    if (kept == fresh->by_incarnation.end() || kept->second != host) host->retire();
  }
  return fresh;
}

// Hosts that have not changed keep their connections.
std::shared_ptr<const ClusterView> Cluster::make_view(
    std::shared_ptr<const AgentConfig> config) const {
  auto fresh = std::make_shared<ClusterView>();
  const ClusterView* const old =
      view_ && connects_alike(*view_->config, *config) ? view_.get() : nullptr;
  for (const HostRecord& record : config->others) {
    std::shared_ptr<Host> host;
    if (old != nullptr && old->by_incarnation.contains(record.incarnation)) {
      host = old->by_incarnation.at(record.incarnation);
    }
    if (!host || host->record.rank != record.rank || host->record.address != record.address ||
        host->record.usage.capacity_bytes != record.usage.capacity_bytes) {
      host = std::make_shared<Host>(record,
                                    PeerOptions{.address = record.address,
                                                .security = config->security,
                                                .ucx = config->ucx,
                                                .pool_id = record.pool_id,
                                                .streams = config->streams},
                                    HostHealth{&control_.unreachable_hosts[record.rank % kMaxHosts],
                                               &control_.host_checks[record.rank % kMaxHosts]});
    }
    fresh->by_incarnation.emplace(record.incarnation, host);
    fresh->others.push_back(std::move(host));
  }
  fresh->config = std::move(config);
  return fresh;
}

template <typename Ask>
auto Cluster::with_directory(Ask ask) {
  const std::shared_ptr<const AgentConfig> config = pool_.agent.config();
  const DirectoryServer& server = config->directory;
  std::unique_lock lock(mutex_);
  if (server != server_) {
    idle_clients_.clear();
    server_ = server;
  }
  std::unique_ptr<DirectoryClient> client;
  if (!idle_clients_.empty()) {
    client = std::move(idle_clients_.back());
    idle_clients_.pop_back();
  }
  lock.unlock();

  if (!client) client = DirectoryClient::make(server);
  client->follow(config->shards);
  auto answer = ask(*client);
  lock.lock();
  if (server == server_) idle_clients_.push_back(std::move(client));
  return answer;
}

Result<std::vector<KeyRecord>> Cluster::find(std::span<const Digest> keys, TimeoutKind timeout,
                                             Deadline deadline, Status* complete) {
  if (!directory_is_up(timeout) || Clock::now() >= deadline) return directory_down();
  const Duration allowed = deadline - Clock::now();
  Status answered;
  auto records = with_directory([&](DirectoryClient& client) {
    // A new client has read the TLS files meanwhile, which says nothing about the directory.
    return client.find(keys, Clock::now() + allowed, answered);
  });
  if (!answered) {
    if (Clock::now() >= deadline) pool_.metrics.count_directory_timeout();
    if (complete != nullptr) *complete = std::move(answered);
  }
  if (!records) {
    (timeout == TimeoutKind::LookUp ? slow_ns_ : failed_ns_).store(now_ns(), kRelaxed);
    pool_.metrics.count_directory_timeout();
    log(LogLevel::Info, "{}", records.error().message);
  }
  return records;
}

std::vector<KeyRecord> Cluster::find_copies(Keys full_keys) {
  if (full_keys.empty() || !has_peers()) return {};
  std::vector<Digest> digests;
  for (const std::string_view key : full_keys) digests.push_back(Digest::of(key));
  return find(digests, TimeoutKind::Transfer, Clock::now() + kFindCopiesTimeout)
      .value_or(std::vector<KeyRecord>());
}

Result<std::vector<HostRecord>> Cluster::hosts() {
  if (!directory_is_up(TimeoutKind::Transfer)) return directory_down();
  return with_directory(
      [](DirectoryClient& client) { return client.hosts(Clock::now() + kHostListTimeout); });
}

Result<std::vector<IdentityRecord>> Cluster::identities() {
  if (!directory_is_up(TimeoutKind::Transfer)) return directory_down();
  return with_directory(
      [](DirectoryClient& client) { return client.identities(Clock::now() + kHostListTimeout); });
}

Failure Cluster::directory_down() const {
  const std::shared_ptr<const AgentConfig> config = pool_.agent.config();
  return fail(ErrorCode::Unreachable, "the directory at {} cannot be used: {}",
              config->directory_url,
              config->problem.empty() ? "it or the pool's agent does not answer" : config->problem);
}

void Cluster::wait_until_published() {
  if (!control_.has(ControlBlock::kPeers) || !directory_is_up(TimeoutKind::Transfer)) return;
  if (!has_heartbeat(control_.directory_seen_ns, publishing_slow_ns_.load(kRelaxed))) return;
  const auto wanted = static_cast<std::uint32_t>(control_.changes.end());
  const Deadline end = pool_.agent.deadline(TimeoutKind::LookUp);
  for (bool has_woken = false;; has_woken = true) {
    const std::uint32_t published = control_.published.load(std::memory_order_acquire);
    if (static_cast<std::int32_t>(published - wanted) >= 0) return;
    if (Clock::now() >= end) break;
    if (!has_woken) control_.wake_agent();
    futex_wait(control_.published, published, Clock::time_to_block(end));
  }
  publishing_slow_ns_.store(now_ns(), kRelaxed);
  pool_.metrics.count_directory_timeout();
}

}  // namespace npukit::store
