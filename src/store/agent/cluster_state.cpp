#include "store/agent/cluster_state.h"

#include "store/core/packing.h"
#include "store/tiers/pool/settings.h"

namespace npukit::store {

ClusterState read_cluster_state(const Pool& pool) {
  const AgentRecords& records = pool.index.agent_records;
  const auto& bytes = records.states[records.current_state % 2];
  auto state = unpack<ClusterState>({bytes.data(), bytes.size()});
  state.synced_at = std::max(state.synced_at, records.synced_at.load());
  return state;
}

void write_cluster_state(Pool& pool, const ClusterState& state) {
  static_assert(2 * kMaxHosts * sizeof(std::uint64_t) <= AgentRecords::kStateBytes);
  AgentRecords& records = pool.index.agent_records;
  auto& bytes = records.states[(records.current_state + 1) % 2];
  pack(state).copy(bytes.data(), bytes.size());
  records.synced_at = state.synced_at;
  ++records.current_state;
}

Status drop_settings(Pool& pool) {
  for (const NamespaceSettings& settings : list_settings(pool)) {
    if (settings.changed_at() != 0) NPUKIT_TRY(forget_settings(pool, settings));
  }
  return {};
}

}  // namespace npukit::store
