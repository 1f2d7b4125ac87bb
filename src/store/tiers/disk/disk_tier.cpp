#include "store/tiers/disk/disk_tier.h"

#include "store/core/transport/host_tier.h"
#include "store/tiers/disk/tombstones.h"
#include "store/tiers/pool/removing.h"

namespace npukit::store {
namespace {

class DiskTier final : public HostTier {
 public:
  DiskTier(Pool& pool, const Namespace& space)
      : HostTier(pool.copier, space.id), pool_(pool), space_(space) {}

  bool is_active() override { return pool_.control.has(ControlBlock::kDisk); }

  void locate(const LookUpRequest& request, Locations& found) override {
    if (!pool_.agent.is_up(request.timeout)) {
      found.complete = fail(ErrorCode::Unreachable, "no agent");
      return;
    }
    Host& agent = pool_.agent.host();
    const auto copies = agent.peer().and_then([&](const auto& peer) {
      return peer->describe(FullKeys(space_.id, request.keys), request.deadline);
    });
    if (!copies) {
      found.complete = Failure(copies.error());
      return agent.note_failure(copies.error());
    }
    for (std::uint32_t i = 0; i < copies->size(); ++i) {
      if (const auto& copy = (*copies)[i]) found.add({i, this, &agent, *copy});
    }
  }

  Statuses move(Keys keys, TierKind to) override {
    if (is_active()) return pool_.agent.act(action_for(to), FullKeys(space_.id, keys));
    Statuses results;
    for (const std::string_view key : keys) {
      // Whether there is a disk for another host's key is for that host to say.
      const bool may_be_remote =
          pool_.control.has(ControlBlock::kPeers) && !pool_.index.find(space_, space_.key(key));
      results.emplace_back(may_be_remote
                               ? no_such_key()
                               : fail(ErrorCode::Unsupported, "pool '{}' has no disk tier",
                                      pool_.attachment->name()));
    }
    return results;
  }

  Statuses retain(Keys keys, std::chrono::milliseconds duration) override {
    if (!is_active() || !pool_.agent.is_up(TimeoutKind::Transfer)) return {};
    return pool_.agent.host().act(Action::Retain, FullKeys(space_.id, keys), duration);
  }

  // The files outlive their agent, so a removal that it cannot be told of leaves a tombstone.
  Statuses remove(Removals removals, RemovalScope /*scope*/) override {
    Statuses results(removals.size(), fail(ErrorCode::Unreachable, "no agent"));
    if (is_active()) results = pool_.agent.remove(removals, RemovalScope::ThisHost);
    const auto unconfirmed = indices_where(results.size(), [&](std::uint32_t i) {
      return !results[i] && is_unreachable(results[i].error());
    });
    if (unconfirmed.empty()) return results;

    const std::vector<Removal> left = pick(removals, unconfirmed);
    Status status = write_tombstones(pool_, left);
    if (!pool_.control.has(ControlBlock::kHadDisk))
      return status ? Statuses() : Statuses(results.size(), status);
    // An agent that is only slow may have restored a value before it could see the tombstone.
    for (const Status& again : apply_removals(pool_, left, RemovalScope::ThisHost)) {
      if (!again && !is_miss(again)) status = again;
    }
    if (status) {
      status =
          fail(ErrorCode::NotFound,
               "no such key in memory; if the pool's disk has it, the next agent there drops it");
    }
    for (const std::uint32_t i : unconfirmed) results[i] = status;
    return results;
  }

  void explain(Keys keys, std::span<KeyState> states) override {
    const bool has_no_disk = pool_.agent.is_up(TimeoutKind::Transfer) && !is_active();
    if (!pool_.control.has(ControlBlock::kHadDisk) || has_no_disk) return;
    const Statuses answers = pool_.agent.act(Action::Explain, FullKeys(space_.id, keys));
    for (std::size_t i = 0; i < keys.size(); ++i) merge_state(states[i], state_of(answers[i]));
  }

 private:
  Pool& pool_;
  const Namespace space_;
};

}  // namespace

std::unique_ptr<Tier> make_disk_tier(Pool& pool, const Namespace& space) {
  return std::make_unique<DiskTier>(pool, space);
}

}  // namespace npukit::store
