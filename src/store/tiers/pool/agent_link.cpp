#include "store/tiers/pool/agent_link.h"

#include "base/ordering.h"

namespace npukit::store {
namespace {

constexpr int kLookUpTimeoutsPerTransfer = 5;

}  // namespace

bool has_heartbeat(const Counter& seen_ns, std::uint64_t failed_ns) {
  const std::uint64_t seen = seen_ns.load(kRelaxed);
  return seen > failed_ns && !has_passed(kHeartbeatTimeout, seen);
}

// Only this user can open the agent's socket, so it needs no secret.
AgentLink::AgentLink(Attachment& attachment)
    : attachment_(attachment),
      control_(attachment.index().control),
      host_(std::make_shared<Host>(
          HostRecord{.pool_id = attachment.pool_id()},
          PeerOptions{.address = "unix:" + agent_socket_path(attachment.pool_id()),
                      .pool_id = attachment.pool_id()})) {}

bool AgentLink::is_up(TimeoutKind timeout) const {
  return has_heartbeat(control_.agent_seen_ns,
                       timeout == TimeoutKind::LookUp ? host_->failed_ns() : 0);
}

Statuses AgentLink::act(Action action, Keys keys) {
  if (is_up(TimeoutKind::Transfer)) return host_->act(action, keys);
  const Status absent =
      fail(ErrorCode::Unreachable, "the agent of pool '{}' {}", attachment_.name(),
           attachment_.is_alive(control_.agent) ? "does not respond" : "is not running");
  return {takes_keys(action) ? keys.size() : 1, absent};
}

Statuses AgentLink::remove(Removals removals, RemovalScope scope) {
  std::vector<std::string_view> items(removals.size());
  std::ranges::transform(removals, items.begin(), &Removal::bytes);
  return act(scope == RemovalScope::Cluster ? Action::RemoveEverywhere : Action::Remove, items);
}

std::shared_ptr<const AgentConfig> AgentLink::config() {
  const std::scoped_lock lock(mutex_);
  const std::uint64_t version = control_.config_version.load(std::memory_order_acquire);
  if (version == version_) return config_;
  if (std::optional<AgentConfig> config = read_agent_config(control_, version)) {
    config_ = std::make_shared<AgentConfig>(std::move(*config));
    version_ = version;
  }
  return config_;
}

Deadline AgentLink::deadline(TimeoutKind timeout) {
  const std::chrono::milliseconds look_up(config()->lookup_timeout_ms);
  return Clock::now() + look_up * (timeout == TimeoutKind::LookUp ? 1 : kLookUpTimeoutsPerTransfer);
}

}  // namespace npukit::store
