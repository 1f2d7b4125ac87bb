#include "store/reading.h"

#include <cstring>

#include "base/span.h"
#include "store/plan.h"
#include "store/pool/crash_point.h"

namespace npukit::store {
namespace {

// One piece of host memory up to this size is copied without a plan.
constexpr std::uint64_t kMostDirectBytes = 64 * kKiB;

Failure miss(Session& session) {
  session.index.header.misses.fetch_add(1, std::memory_order_relaxed);
  return no_such_key();
}

Failure out_of_pins(const Session& session) {
  return fail(ErrorCode::NoSpace, "pool '{}' has no room for more pins: release some views",
              session.attachment->name());
}

Found look_up(const Session& session, std::string_view key) {
  return in_span("npukit.look_up", [&] { return session.index.keys.find(Key::of(key)); });
}

// After the pin and its fence: whether the object is still there, and so will stay.
bool survived(const Session& session, Found found) {
  return session.index.entries[found.id].stamp.load(std::memory_order_acquire) == found.stamp;
}

Status check_pinned(Session& session, Found found, std::uint64_t buffer_size) {
  if (!found || !survived(session, found)) return miss(session);
  const std::uint64_t size = session.index.entries[found.id].size.load(std::memory_order_relaxed);
  if (size == buffer_size) return {};
  return fail(ErrorCode::SizeMismatch, "the value has {} bytes, but the buffers have {}", size,
              buffer_size);
}

void read_step(Session& session, std::span<const GetItem> items, std::span<Status> results) {
  std::vector<std::string_view> keys(items.size());
  std::ranges::transform(items, keys.begin(), &GetItem::key);
  std::vector<Found> found(items.size());
  in_span("npukit.look_up", [&] { session.index.keys.find(keys, found); });
  crash_point("get: found");

  ScopedPins pins(session.index.pins, session.attachment->client());
  std::size_t pieces = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (found[i] && !pins.add(found[i].id)) results[i] = out_of_pins(session);
    pieces += items[i].pieces.size();
  }
  fence_pins();
  crash_point("get: pinned");
  const auto arenas = session.arenas.current();
  if (!arenas) {
    std::ranges::fill(results, Status(Failure(arenas.error())));
    return;
  }

  Plan plan(session, *arenas, pieces);
  std::vector<Found> reads;
  reads.reserve(items.size());
  const auto add_to_plan = [&](std::uint32_t i) -> Status {
    NPUKIT_ASSIGN(const std::uint64_t size, validated_size(items[i]));
    NPUKIT_TRY(check_pinned(session, found[i], size));
    NPUKIT_ASSIGN(const std::optional<int> device, session.locate(items[i]));
    plan.add(i, found[i].id, items[i].pieces, device);
    reads.push_back(found[i]);
    return {};
  };
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    if (results[i]) results[i] = add_to_plan(i);
  }
  session.index.reads.append(reads);
  crash_point("get: about to copy");
  for (auto& fault : plan.run(Direction::FromPool)) {
    results[fault.item] = Failure(std::move(fault.error));
  }
  crash_point("get: copied");
}

}  // namespace

void read_batch(Session& session, std::span<const GetItem> items, std::span<Status> results) {
  // Last step first, as within a step, so that the head of a prefix is the most recently read.
  for (std::size_t end = items.size(); end > 0;) {
    const std::size_t count = std::min(end, kStepKeys);
    end -= count;
    read_step(session, items.subspan(end, count), results.subspan(end, count));
  }
}

Status read_one(Session& session, const GetItem& item) {
  NPUKIT_ASSIGN(const std::uint64_t size, validated_size(item));
  // The direct path has no spans.
  if (item.memory != Memory::Host || item.pieces.size() != 1 || size > kMostDirectBytes ||
      spans_are_on()) {
    Status result;
    read_step(session, {&item, 1}, {&result, 1});
    return result;
  }

  const Found found = session.index.keys.find(Key::of(item.key));
  ScopedPins pins(session.index.pins, session.attachment->client());
  if (found && !pins.add(found.id)) return out_of_pins(session);
  fence_pins();
  NPUKIT_TRY(check_pinned(session, found, size));
  NPUKIT_ASSIGN(const auto arenas, session.arenas.current());
  session.index.reads.append({&found, 1});
  crash_point("get: about to copy");
  auto* to = static_cast<std::byte*>(item.pieces[0].data);
  for_each_run(session.index, arenas, found.id, [&](std::uint32_t, std::span<std::byte> run) {
    std::memcpy(to, run.data(), run.size());
    to += run.size();
  });
  return {};
}

Result<PinnedValue> pin_value(const std::shared_ptr<Session>& session, std::string_view key) {
  const Found found = look_up(*session, key);
  if (!found) return miss(*session);
  if (!session->held_pins.add(found.id)) return out_of_pins(*session);
  const auto unpin = [session, id = found.id](const void*) {
    if (!session->inherited()) session->held_pins.remove(id);
  };
  PinnedValue value{std::shared_ptr<const void>(session.get(), unpin), {}};
  fence_pins();
  crash_point("view: pinned");
  if (!survived(*session, found)) return miss(*session);
  NPUKIT_ASSIGN(const auto arenas, session->arenas.current());
  for_each_run(session->index, arenas, found.id, [&](std::uint32_t, std::span<std::byte> run) {
    value.pieces.push_back({run.data(), run.size()});
  });
  session->index.reads.append({&found, 1});
  return value;
}

std::optional<ObjectInfo> describe(Session& session, std::string_view key) {
  const Found found = look_up(session, key);
  if (!found) return std::nullopt;
  const ObjectInfo info{session.index.entries[found.id].size.load(std::memory_order_relaxed),
                        found.stamp.serial()};
  if (!session.index.entries.unchanged(found.id, found.stamp)) return std::nullopt;
  return info;
}

}  // namespace npukit::store
