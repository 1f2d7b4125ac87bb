// Elects one of a pool's clients as its agent.
#pragma once

#include <memory>
#include <thread>

#include "store/agent/settings.h"
#include "store/cache/cache.h"

namespace npukit::store {

class Agent;

class AgentElection {
 public:
  // Returns once the pool's agent, this one or another, has had a short try at the directory.
  static Result<std::unique_ptr<AgentElection>> enter(std::shared_ptr<Cache> cache,
                                                      const AgentOptions& options);
  AgentElection(std::shared_ptr<Cache> cache, AgentSettings settings);
  ~AgentElection();

 private:
  // Returns false if a live client is the agent.
  Result<bool> try_to_win();
  Status take_over();
  [[nodiscard]] bool must_give_way() const;
  void stand_by();
  void resign();

  const std::shared_ptr<Cache> cache_;
  const AgentSettings settings_;
  std::unique_ptr<Agent> agent_;
  std::string last_problem_;
  std::jthread standby_;
};

}  // namespace npukit::store
