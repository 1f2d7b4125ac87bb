#include "store/tiers/disk/backend/stager.h"

#include "base/thread.h"
#include "store/core/pieces.h"
#include "store/tiers/disk/backend/segments.h"
#include "topology/memory.h"

namespace npukit::store::disk {
namespace {

constexpr int kStagingThreads = 2;

}  // namespace

void Stager::start() {
  for (int i = 0; i < kStagingThreads; ++i) {
    threads_.push_back(start_thread("npukit-stage", [this](const std::stop_token&) {
      while (true) {
        const std::vector<PendingWrite> batch = catalog_.next(memory_.capacity());
        if (batch.empty()) return;
        stage(batch);
      }
    }));
  }
}

void Stager::stage(std::span<const PendingWrite> batch) {
  std::vector<std::string_view> keys;
  keys.reserve(batch.size());
  for (const PendingWrite& pending : batch) keys.emplace_back(pending.key);
  std::vector<std::optional<Held>> held = memory_.hold(keys, Purpose::Stage);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    while (!stage_one(batch[i], std::move(held[i]))) {
      // The put may have left this value in memory.
      held[i] = std::move(memory_.hold({&keys[i], 1}, Purpose::Stage).front());
    }
  }
}

bool Stager::stage_one(const PendingWrite& pending, std::optional<Held> found) {
  const std::uint64_t capacity = catalog_.capacity_for(FullKey::parse(pending.key).space);
  if (!found || !Segments::can_hold(capacity, found->size)) {
    catalog_.missed(pending);
    return true;
  }
  Held& held = *found;
  const auto is_revoked = [&] { return held.is_revoked && held.is_revoked(); };
  if (is_revoked()) return false;
  const std::uint64_t checksum = checksum_of(held.pieces);
  if (is_revoked()) return false;
  if (catalog_.unchanged(pending, held, checksum)) return true;
  // It is copied, since a pin would keep puts waiting for as long as the disk takes.
  std::shared_ptr<char> buffer;
  if (held.size <= catalog_.staging_bytes() / 4 || topology::require_memory(held.size)) {
    buffer = buffers_.take_in_turn(held.size);
  }
  if (!buffer) {
    catalog_.missed(pending);
    return true;
  }
  gather(buffer.get(), slice(held.pieces, 0, held.size));
  if (is_revoked()) return false;
  held.pin.reset();
  std::memset(buffer.get() + held.size, 0, padded(held.size) - held.size);
  Staged value{pending.key, pending.digest,    held.size,         checksum,
               held.put_at, std::move(buffer), pending.is_rewrite};
  catalog_.stage(pending, std::make_shared<const Staged>(std::move(value)), held.serial);
  return true;
}

}  // namespace npukit::store::disk
