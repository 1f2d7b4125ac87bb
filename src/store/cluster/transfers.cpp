#include "store/cluster/transfers.h"

#include "base/span.h"
#include "store/plan.h"
#include "store/tier/places.h"

namespace npukit::store {
namespace {

// Device memory passes through the host in rounds of about this much.
constexpr std::uint64_t kRoundBytes = SpareBuffers::kBytes;

// Some items of a batch that are on devices, and their places in a buffer.
struct Round {
  std::vector<std::uint32_t> items;
  std::vector<int> devices;
  std::vector<Piece> stand_ins;
  std::uint64_t bytes = 0;

  [[nodiscard]] std::span<std::byte> stand_in(std::size_t at) const {
    return {static_cast<std::byte*>(stand_ins[at].data), stand_ins[at].size};
  }
};

// Calls direct(places) once for the items in host memory, and staged(round) for the rest.
template <typename Item, typename Direct, typename Staged>
void sort_by_memory(Session& session, std::span<const Item> items, std::span<Status> results,
                    Direct direct, Staged staged) {
  std::vector<std::uint32_t> in_host;
  std::vector<Round> rounds;
  std::uint64_t largest = 0;
  for (std::uint32_t i = 0; i < items.size(); ++i) {
    const auto device = session.locate(items[i]);
    if (!device) {
      results[i] = Failure(device.error());
    } else if (const std::optional<int> number = *device) {
      const std::uint64_t size = total_size(items[i].pieces).value_or(0);
      if (rounds.empty() || rounds.back().bytes + size > kRoundBytes) rounds.emplace_back();
      rounds.back().items.push_back(i);
      rounds.back().devices.push_back(*number);
      rounds.back().stand_ins.push_back({nullptr, size});
      largest = std::max(largest, rounds.back().bytes += size);
    } else {
      in_host.push_back(i);
    }
  }
  if (!in_host.empty()) direct(in_host);
  if (rounds.empty()) return;

  auto buffer = session.spare_buffers.take(largest);
  for (Round& round : rounds) {
    if (!buffer) {
      for (const std::uint32_t i : round.items) results[i] = Failure(buffer.error());
      continue;
    }
    std::byte* next = buffer->bytes().data();
    for (Piece& piece : round.stand_ins) piece.data = std::exchange(next, next + piece.size);
    staged(round);
  }
  if (buffer) session.spare_buffers.keep(std::move(*buffer));
}

template <typename Item>
void copy_round(Session& session, Direction direction, const Round& round,
                std::span<const Item> items, std::span<Status> results) {
  Plan plan(session);
  for (std::size_t at = 0; at < round.items.size(); ++at) {
    const std::uint32_t i = round.items[at];
    if (results[i]) plan.add_buffer(i, round.stand_in(at), items[i].pieces, round.devices[at]);
  }
  for (auto& fault : plan.run(direction)) results[fault.item] = Failure(std::move(fault.error));
}

}  // namespace

std::vector<Status> fetch_from(Session& session, Host& host, std::span<const FetchItem> items) {
  const Span span("npukit.fetch");
  std::vector<Status> results(items.size());
  const auto fetch = [&](std::span<const std::uint32_t> places, std::span<const Piece> stand_ins) {
    std::vector<Fetch> fetches;
    for (const std::uint32_t i : places) {
      const auto pieces =
          stand_ins.empty() ? items[i].pieces : stand_ins.subspan(fetches.size(), 1);
      fetches.push_back({items[i].key, pieces, items[i].range});
    }
    scatter(host.ask(fetches.size(), [&](Peer& peer) { return peer.fetch(fetches); }), places,
            results);
  };
  sort_by_memory(
      session, items, results, [&](std::span<const std::uint32_t> places) { fetch(places, {}); },
      [&](const Round& round) {
        fetch(round.items, round.stand_ins);
        copy_round(session, Direction::FromPool, round, items, results);
      });
  return results;
}

std::vector<Status> send_to(Session& session, Host& host, std::span<const PutItem> items) {
  const Span span("npukit.send");
  std::vector<Status> results(items.size());
  const auto send = [&](std::span<const std::uint32_t> places, std::span<const PutItem> puts) {
    scatter(host.ask(puts.size(), [&](Peer& peer) { return peer.send(puts); }), places, results);
  };
  sort_by_memory(
      session, items, results,
      [&](std::span<const std::uint32_t> places) { send(places, pick(items, places)); },
      [&](const Round& round) {
        copy_round(session, Direction::ToPool, round, items, results);
        std::vector<ConstPiece> pieces(round.items.size());
        std::vector<std::uint32_t> places;
        std::vector<PutItem> puts;
        for (std::size_t at = 0; at < round.items.size(); ++at) {
          if (!results[round.items[at]]) continue;
          pieces[at] = {round.stand_ins[at].data, round.stand_ins[at].size};
          places.push_back(round.items[at]);
          puts.push_back({items[round.items[at]].key, {&pieces[at], 1}});
        }
        send(places, puts);
      });
  return results;
}

}  // namespace npukit::store
