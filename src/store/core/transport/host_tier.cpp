#include "store/core/transport/host_tier.h"

#include "base/span.h"
#include "store/core/copy/plan.h"

namespace npukit::store {
namespace {

// Device memory passes through the host in rounds of about this much.
constexpr std::uint64_t kRoundBytes = SpareBuffers::kBytes;

// Holds some items of a batch that are on devices, and their parts of a buffer.
struct Round {
  std::vector<std::uint32_t> items;
  std::vector<int> devices;
  std::vector<Piece> buffers;
  std::uint64_t bytes = 0;

  [[nodiscard]] std::span<std::byte> buffer_of(std::size_t at) const {
    return {static_cast<std::byte*>(buffers[at].data), buffers[at].size};
  }
};

// Calls direct(indices) once for the items in host memory, and staged(round) for the rest.
template <typename Item, typename Direct, typename Staged>
void sort_by_memory(Copier& copier, std::span<const Item> items, std::span<Status> results,
                    Direct direct, Staged staged) {
  std::vector<std::uint32_t> in_host;
  std::vector<Round> rounds;
  std::uint64_t largest = 0;
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    const auto device = copier.device_of(items[i]);
    if (!device) {
      results[i] = Failure(device.error());
    } else if (const std::optional<int> number = *device) {
      const std::uint64_t size = total_size(items[i].pieces).value_or(0);
      if (rounds.empty() || rounds.back().bytes + size > kRoundBytes) rounds.emplace_back();
      rounds.back().items.push_back(i);
      rounds.back().devices.push_back(*number);
      rounds.back().buffers.push_back({nullptr, size});
      largest = std::max(largest, rounds.back().bytes += size);
    } else {
      in_host.push_back(i);
    }
  }
  if (!in_host.empty()) direct(in_host);
  if (rounds.empty()) return;

  auto buffer = copier.spare_buffers.take(largest);
  for (Round& round : rounds) {
    if (!buffer) {
      for (const std::uint32_t i : round.items) results[i] = Failure(buffer.error());
      continue;
    }
    std::byte* next = buffer->bytes().data();
    for (Piece& piece : round.buffers) piece.data = std::exchange(next, next + piece.size);
    staged(round);
  }
  if (buffer) copier.spare_buffers.keep(std::move(*buffer));
}

template <typename Item>
void copy_round(Copier& copier, Direction direction, const Round& round,
                std::span<const Item> items, std::span<Status> results) {
  Plan plan(copier);
  for (std::size_t at = 0; at < round.items.size(); ++at) {
    const std::uint32_t i = round.items[at];
    if (results[i]) plan.add_buffer(i, round.buffer_of(at), items[i].pieces, round.devices[at]);
  }
  for (auto& fault : plan.run(direction)) results[fault.item] = Failure(std::move(fault.error));
}

}  // namespace

Statuses HostTier::read(Source& source, std::span<const ReadRequest> items) {
  auto& host = static_cast<Host&>(source);
  const Span span("npukit.fetch");
  std::vector<Status> results(items.size());
  const FullKeys keys(space_, items, &ReadRequest::key);
  const auto fetch = [&](Indices indices, std::span<const Piece> buffers) {
    std::vector<Fetch> fetches;
    for (const std::uint32_t i : indices) {
      const auto pieces = buffers.empty() ? items[i].pieces : buffers.subspan(fetches.size(), 1);
      fetches.push_back({keys[i], pieces, items[i].from});
    }
    scatter(host.ask(fetches.size(), [&](Peer& peer) { return peer.fetch(fetches); }), indices,
            results);
  };
  sort_by_memory(
      copier_, items, results, [&](Indices indices) { fetch(indices, {}); },
      [&](const Round& round) {
        fetch(round.items, round.buffers);
        copy_round(copier_, Direction::FromPool, round, items, results);
      });
  return results;
}

std::vector<Result<RemotePin>> HostTier::pin(Source& source, Keys keys,
                                             std::chrono::milliseconds duration) {
  return static_cast<Host&>(source).ask(
      keys.size(), [&](Peer& peer) { return peer.pin(FullKeys(space_, keys), duration); });
}

Statuses HostTier::send(Host& host, std::span<const PutItem> items) {
  const Span span("npukit.send");
  std::vector<Status> results(items.size());
  const auto send_some = [&](Indices indices, std::vector<PutItem> puts) {
    const FullKeys keys(space_, puts, &PutItem::key);
    for (std::size_t at = 0; at < puts.size(); ++at) puts[at].key = keys[at];
    scatter(host.ask(puts.size(), [&](Peer& peer) { return peer.send(puts); }), indices, results);
  };
  sort_by_memory(
      copier_, items, results, [&](Indices indices) { send_some(indices, pick(items, indices)); },
      [&](const Round& round) {
        copy_round(copier_, Direction::ToPool, round, items, results);
        std::vector<ConstPiece> pieces(round.items.size());
        std::vector<std::uint32_t> indices;
        std::vector<PutItem> puts;
        for (std::size_t at = 0; at < round.items.size(); ++at) {
          if (!results[round.items[at]]) continue;
          pieces[at] = {round.buffers[at].data, round.buffers[at].size};
          indices.push_back(round.items[at]);
          puts.push_back({items[round.items[at]].key, {&pieces[at], 1}});
        }
        send_some(indices, std::move(puts));
      });
  return results;
}

}  // namespace npukit::store
