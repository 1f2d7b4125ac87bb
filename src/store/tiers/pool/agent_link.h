#pragma once

#include "store/core/transport/host.h"
#include "store/tiers/pool/agent_config.h"
#include "store/tiers/pool/memory/attachment.h"

namespace npukit::store {

// Tells whether a service has had a heartbeat lately, and since it last failed.
bool has_heartbeat(const Counter& seen_ns, std::uint64_t failed_ns);

// It is thread-safe.
class AgentLink {
 public:
  explicit AgentLink(Attachment& attachment);

  [[nodiscard]] bool is_up(TimeoutKind timeout) const;
  [[nodiscard]] Host& host() const { return *host_; }
  // It is Unreachable at once if no agent is running.
  Statuses act(Action action, Keys keys = {});
  Statuses remove(Removals removals, RemovalScope scope);

  // Returns the same object until the agent writes another config.
  [[nodiscard]] std::shared_ptr<const AgentConfig> config();
  [[nodiscard]] Deadline deadline(TimeoutKind timeout);

 private:
  const Attachment& attachment_;
  ControlBlock& control_;
  const std::shared_ptr<Host> host_;

  std::mutex mutex_;
  std::uint64_t version_ = 0;
  std::shared_ptr<const AgentConfig> config_ = std::make_shared<AgentConfig>();
};

}  // namespace npukit::store
