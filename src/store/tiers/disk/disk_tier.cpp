#include "store/tiers/disk/disk_tier.h"

#include "store/core/transport/host_tier.h"
#include "store/tiers/disk/tombstones.h"

namespace npukit::store {
namespace {

class DiskTier final : public HostTier {
 public:
  explicit DiskTier(Pool& pool) : HostTier(pool.copier), pool_(pool) {}

  bool is_active() override { return pool_.control.has(ControlBlock::kDisk); }

  void locate(const LookUpRequest& request, Locations& found) override {
    if (!pool_.agent.is_up(request.timeout)) return;
    Host& agent = pool_.agent.host();
    const auto copies = agent.peer().and_then(
        [&](const auto& peer) { return peer->describe(request.keys, request.deadline); });
    if (!copies) return agent.mark_down(copies.error());
    for (std::uint32_t i = 0; i < copies->size(); ++i) {
      if (const auto& copy = (*copies)[i]) found.add({i, this, &agent, *copy});
    }
  }

  Statuses move(Keys keys, TierKind to) override {
    if (is_active()) return pool_.agent.act(action_for(to), keys);
    Statuses results;
    for (const std::string_view key : keys) {
      // Tells whether there is a disk for another host's key is for that host to say.
      const bool may_be_remote =
          pool_.control.has(ControlBlock::kPeers) && !pool_.index.keys.find(Key::of(key));
      results.emplace_back(may_be_remote
                               ? no_such_key()
                               : fail(ErrorCode::Unsupported, "pool '{}' has no disk tier",
                                      pool_.attachment->name()));
    }
    return results;
  }

  // The files outlive their agent, so a removal that it cannot be told of leaves a tombstone.
  Statuses remove(Keys keys) override {
    if (!pool_.control.has(ControlBlock::kHadDisk)) return {};
    const bool is_asked = is_active();
    Statuses results = is_asked ? pool_.agent.act(Action::Remove, keys) : Statuses(keys.size());
    std::vector<Digest> unconfirmed;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      if (is_asked && (results[i] || !is_unreachable(results[i].error()))) continue;
      unconfirmed.push_back(Digest::of(keys[i]));
      results[i] =
          fail(ErrorCode::NotFound,
               "no such key in memory; if the pool's disk has it, the next agent there drops it");
    }
    if (const Status written = write_tombstones(pool_, unconfirmed); !written) {
      results.assign(keys.size(), written);
    }
    return results;
  }

  Status clear(ClearScope /*scope*/) override {
    if (is_active() && pool_.agent.act(Action::ClearLocal).front()) return {};
    return write_tombstones(pool_, {&kAllKeys, 1});
  }

 private:
  Pool& pool_;
};

}  // namespace

std::unique_ptr<Tier> make_disk_tier(Pool& pool) { return std::make_unique<DiskTier>(pool); }

}  // namespace npukit::store
