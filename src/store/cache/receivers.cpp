#include "store/cache/receivers.h"

#include <cmath>

#include "store/core/fan_out.h"

namespace npukit::store {
namespace {

using Budget = Receiver::Budget;

// Calls visit(budget, bytes) for each budget that the value counts against.
template <typename Visit>
void for_each_budget(Receiver& receiver, const ListedValue& value, Visit visit) {
  const auto bytes = static_cast<std::int64_t>(space_for(value.size));
  visit(receiver.memory, bytes);
  const auto quota = receiver.quotas.find(FullKey::parse(value.key).space);
  if (quota != receiver.quotas.end()) visit(quota->second, bytes);
}

Budget budget_of(std::uint64_t capacity, const Listing& listing) {
  return {static_cast<std::int64_t>(listing.free_bytes),
          static_cast<std::int64_t>(capacity - std::min(capacity, listing.free_bytes))};
}

struct Quota {
  NamespaceId space;
  std::uint64_t limit;
  std::uint64_t own_bytes;
};

Status ask_for_space(Receiver& receiver, std::span<const Quota> quotas, Deadline end) {
  const std::uint64_t capacity = receiver.host->record.usage.capacity_bytes;
  NPUKIT_ASSIGN(receiver.peer, receiver.host->peer());
  NPUKIT_ASSIGN(const Listing whole, receiver.peer->list({}, 0, end));
  receiver.memory = budget_of(capacity, whole);
  for (const Quota& quota : quotas) {
    const std::array<std::string_view, 1> any_key{"-"};
    NPUKIT_ASSIGN(const Listing part, receiver.peer->list(FullKeys(quota.space, any_key), 0, end));
    receiver.quotas[quota.space] = budget_of(std::min(quota.limit, capacity), part);
  }
  receiver.drain = whole.drain;
  return {};
}

template <typename BudgetOf>
void share_loss(std::span<Receiver> receivers, std::uint64_t lost_bytes, BudgetOf budget_of) {
  auto all_bytes = static_cast<double>(lost_bytes + 1);
  for (Receiver& receiver : receivers)
    all_bytes += static_cast<double>(budget_of(receiver).used_bytes);
  const double share = static_cast<double>(lost_bytes) / all_bytes;
  for (Receiver& receiver : receivers) {
    Budget& budget = budget_of(receiver);
    budget.may_evict = std::llround(share * static_cast<double>(budget.used_bytes));
  }
}

}  // namespace

bool Receiver::has_space_for(const ListedValue& value) {
  bool fits = true;
  for_each_budget(*this, value, [&](const Budget& budget, std::int64_t bytes) {
    fits = fits && bytes <= budget.free_bytes + budget.may_evict;
  });
  return fits;
}

void Receiver::reserve(const ListedValue& value) {
  for_each_budget(*this, value,
                  [](Budget& budget, std::int64_t bytes) { budget.free_bytes -= bytes; });
}

void Receiver::release(const ListedValue& value) {
  for_each_budget(*this, value,
                  [](Budget& budget, std::int64_t bytes) { budget.free_bytes += bytes; });
}

void Receiver::count_as_taken(const ListedValue& value) {
  for_each_budget(*this, value, [](Budget& budget, std::int64_t bytes) {
    budget.may_evict -= std::min(budget.may_evict, bytes);
  });
}

void Receiver::forbid_evicting() {
  memory.may_evict = 0;
  for (auto& [space, budget] : quotas) budget.may_evict = 0;
}

std::string Receiver::describe(const Error& refusal) const {
  return fmt::format("host {} ({}): {}", host->rank, host->record.name, refusal.message);
}

std::vector<Receiver> find_receivers(Cache& cache, std::uint64_t bytes, Deadline end,
                                     std::string& problem) {
  if (!cache.cluster.has_peers()) return {};
  std::vector<Quota> quotas;
  for (const NamespaceRecord& record : cache.pool.index.namespaces.in_use()) {
    if (record.quota_bytes.get() == 0) continue;
    quotas.push_back({record.id, record.quota_bytes.get(), record.live_space.get()});
  }
  std::vector<Receiver> receivers;
  for (const std::shared_ptr<Host>& host : cache.cluster.view()->others) {
    if (host->record.usage.capacity_bytes != 0) receivers.push_back({host});
  }
  std::mutex mutex;
  const auto ask = [&](Receiver& receiver) {
    const Status asked = ask_for_space(receiver, quotas, end);
    const std::scoped_lock lock(mutex);
    if (!asked) problem = receiver.describe(asked.error());
  };
  for_each_at_once(receivers, ask, kHostsAtOnce);
  // A host that was drained before is likely to stop too, so it is the last resort.
  const bool has_better = std::ranges::count(receivers, DrainState::None, &Receiver::drain) != 0;
  std::erase_if(receivers, [&](const Receiver& receiver) {
    return receiver.drain != (has_better ? DrainState::None : DrainState::Drained);
  });
  if (!receivers.empty()) problem.clear();
  share_loss(receivers, bytes, std::mem_fn(&Receiver::memory));
  for (const Quota& quota : quotas) {
    share_loss(receivers, quota.own_bytes,
               [&](Receiver& receiver) -> Budget& { return receiver.quotas[quota.space]; });
  }
  return receivers;
}

}  // namespace npukit::store
