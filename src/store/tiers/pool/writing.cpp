#include "store/tiers/pool/writing.h"

#include "store/core/call_position.h"
#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/reserving.h"
#include "store/tiers/pool/runs.h"

namespace npukit::store {
namespace {

void mark_device_writes(const Index& index, std::span<const PendingPut> step, bool writing) {
  for (const PendingPut& put : step) {
    if (put.stage != PendingPut::Stage::Reserved || !put.device) continue;
    index.entries[put.entry].device_writing.store(writing);
  }
}

Status copy(Pool& pool, std::span<PendingPut> step) {
  NPUKIT_ASSIGN(const auto arenas, pool.arenas.current());
  std::size_t pieces = 0;
  for (const PendingPut& put : step) pieces += put.item->pieces.size();
  EntryPlan plan(pool, arenas, pieces);
  for (std::uint32_t i = 0; i < step.size(); ++i) {
    if (step[i].stage != PendingPut::Stage::Reserved) continue;
    plan.add(i, step[i].entry, step[i].item->pieces, step[i].device);
  }
  mark_device_writes(pool.index, step, true);
  crash_point("put: about to copy");
  auto faults = plan.run(Direction::ToPool);
  for (auto& fault : faults) {
    *step[fault.item].result = Failure(std::move(fault.error));
    if (fault.may_be_in_flight) step[fault.item].device.reset();  // Its mark must stay.
  }
  mark_device_writes(pool.index, step, false);
  crash_point("put: copied");
  return {};
}

Result<PendingPut> prepare(Pool& pool, const Namespace& space, const PutItem& item,
                           Status& result) {
  NPUKIT_ASSIGN(const std::uint64_t size, validated_size(item));
  NPUKIT_TRY(check_value_size(size));
  NPUKIT_ASSIGN(const std::optional<int> device, pool.copier.device_of(item));
  return PendingPut{&result, space.key(item.key), size, &item, device};
}

}  // namespace

Statuses write_batch(Pool& pool, const Namespace& space, std::span<const PutItem> items) {
  Statuses results(items.size());
  std::vector<PendingPut> puts;
  puts.reserve(items.size());
  FirstOfKey first_of_key(items.size());
  std::vector<std::pair<Status*, const Status*>> repeats;
  for (std::size_t i = 0; i < items.size(); ++i) {
    auto put = prepare(pool, space, items[i], results[i]);
    if (!put) {
      results[i] = Failure(std::move(put.error()));
      continue;
    }
    put->position = CallPosition::current() + puts.size();
    const PendingPut& first = first_of_key.find_or_add(puts.emplace_back(*put));
    if (&first == &puts.back()) continue;
    repeats.emplace_back(&results[i], first.result);
    puts.pop_back();
  }
  // The end of the batch goes first, so that if not all of a prefix fits, its head is what stays.
  reserve_in_steps(pool, space, puts, [&](std::span<PendingPut> step) -> Status {
    NPUKIT_TRY(copy(pool, step));
    return publish(pool, space, step);
  });
  for (const auto& [repeat, first] : repeats) *repeat = *first;
  return results;
}

}  // namespace npukit::store
