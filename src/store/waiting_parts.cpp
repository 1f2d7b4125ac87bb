// A marker is one 64-bit id. A part is 64-bit words, followed by its ranges' bytes back to back:
// the whole value's size, the number of ranges, and each range's offset and size.
#include "store/waiting_parts.h"

#include "base/random.h"
#include "store/cluster/errands.h"
#include "store/cluster/orders.h"
#include "store/cluster/placing.h"
#include "store/tier/digest.h"
#include "store/tier/pieces.h"

namespace npukit::store {
namespace {

using Words = std::vector<std::uint64_t>;

// Numbers are looked up in groups, until a group has no part.
constexpr std::uint32_t kPartsPerGroup = 16;
constexpr std::uint32_t kMaxParts = 1024;
constexpr std::size_t kPartHeadWords = 2;
constexpr std::chrono::minutes kRemotePartPin{1};

// The key itself may leave no space for a suffix.
std::string marker_name(std::string_view key) {
  const Digest digest = Digest::of(key);
  return fmt::format("npukit-shard:{:016x}{:016x}", digest.high, digest.low);
}

std::string part_name(std::string_view marker, std::uint64_t id, std::uint32_t number) {
  return fmt::format("{}:{:016x}:{}", marker, id, number);
}

std::vector<std::string_view> views_of(const std::vector<std::string>& names) {
  return {names.begin(), names.end()};
}

// Every host's value under each of some names, pinned.
struct PinnedCopies {
  std::vector<std::uint32_t> names;  // The index of each lease's name.
  std::vector<LeaseState> leases;
};

PinnedCopies pin_all_copies(Session& session, Keys names) {
  PinnedCopies copies;
  std::mutex mutex;
  const auto add = [&](std::uint32_t name, LeaseState lease) {
    const std::scoped_lock lock(mutex);
    copies.names.push_back(name);
    copies.leases.push_back(std::move(lease));
  };
  for (std::uint32_t i = 0; Result<Pinned>& value : pin_values(session, names, Purpose::Upkeep)) {
    if (value) add(i, {nullptr, std::move(value->pin), value->size, value->found.id});
    ++i;
  }
  if (!session.index.board.has(Board::kPeers)) return copies;

  const Whereabouts where(session.links, names, Patience::Transfer, Whereabouts::Wanted::All);
  Errands requests;
  for (std::uint32_t i = 0; i < names.size(); ++i) {
    for (const Copy& copy : where.of(i)) {
      if (!copy.host->is_own() && copy.listing.tier == Tier::Memory) requests.add(*copy.host, i);
    }
  }
  requests.run([&](Host& host, std::span<const std::uint32_t> indices) {
    const auto asked = pick(names, indices);
    auto pins = host.ask(asked.size(), [&](Peer& peer) { return peer.pin(asked, kRemotePartPin); });
    for (std::size_t at = 0; at < indices.size(); ++at) {
      if (!pins[at]) continue;
      const auto remote = std::make_shared<FarValue>(FarValue{
          host.shared_from_this(), std::string(asked[at]), pins[at]->serial, pins[at]->size});
      add(indices[at], {nullptr, std::move(pins[at]->pin), remote->size, 0, remote});
    }
  });
  return copies;
}

// Fills each list with the first words of its value. A list that cannot be filled is emptied.
void read_words(Session& session, std::span<const LeaseState> values, std::span<Words> words) {
  if (values.empty()) return;
  std::vector<Piece> pieces(values.size());
  std::vector<RangeRead> reads;
  for (std::size_t i = 0; i < values.size(); ++i) {
    pieces[i] = {words[i].data(), words[i].size() * sizeof(std::uint64_t)};
    reads.push_back({values[i].entry, values[i].far.get(), 0, {&pieces[i], 1}, Memory::Host});
  }
  std::vector<Status> results(values.size());
  read_ranges(session, reads, results);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!results[i]) words[i].clear();
  }
}

std::uint64_t header_bytes(std::size_t ranges) {
  return (kPartHeadWords + 2 * ranges) * sizeof(std::uint64_t);
}

// Anybody can put a value under such a name, so nothing in it is trusted.
void decode_header(const Words& header, WaitingPart& part) {
  if (header.empty() || header[0] > kMostPoolBytes) return;
  std::vector<Range> ranges;
  std::uint64_t bytes = 0;
  for (std::size_t at = kPartHeadWords; at < header.size(); at += 2) {
    const Range range{header[at], header[at + 1]};
    if (range.offset > header[0] || range.size > header[0] - range.offset) return;
    if ((bytes += range.size) > header[0]) return;
    ranges.push_back(range);
  }
  if (header_bytes(ranges.size()) + bytes != part.lease.size) return;
  part.value_size = header[0];
  part.ranges = std::move(ranges);
}

std::vector<Words> read_headers(Session& session, std::span<const LeaseState> parts) {
  std::vector<Words> headers(parts.size(), Words(kPartHeadWords));
  read_words(session, parts, headers);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool fits = !headers[i].empty() && headers[i][1] <= parts[i].size / sizeof(Range);
    headers[i].resize(fits ? kPartHeadWords + 2 * headers[i][1] : 0);
  }
  read_words(session, parts, headers);
  return headers;
}

std::vector<std::string> marker_names(Keys keys) {
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), marker_name);
  return names;
}

// A marker on a host that does not answer counts, so that its removal is tried, and fails.
std::vector<std::uint32_t> keys_with_markers(Session& session, Keys keys,
                                             std::span<Status> results) {
  const std::vector<std::string> names = marker_names(keys);
  const std::vector<std::string_view> markers = views_of(names);
  const std::vector<Found> found = find_all(session, markers);
  std::optional<Whereabouts> where;
  if (session.index.board.has(Board::kPeers)) {
    where.emplace(session.links, markers, Patience::Transfer, Whereabouts::Wanted::Listed);
    std::ranges::fill(results, where->complete());
  }
  return places_where(
      keys.size(), [&](std::uint32_t i) { return found[i] || (where && !where->of(i).empty()); });
}

}  // namespace

bool WaitingParts::has(std::string_view name) const {
  return std::ranges::find(parts, name, &WaitingPart::name) != parts.end();
}

std::vector<WaitingParts> find_waiting_parts(Session& session, Keys keys) {
  std::vector<WaitingParts> waiting(keys.size());
  const std::vector<std::string> markers = marker_names(keys);
  const PinnedCopies marked = pin_all_copies(session, views_of(markers));
  std::vector<Words> ids(marked.leases.size(), Words(1));
  read_words(session, marked.leases, ids);
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (!ids[at].empty()) waiting[marked.names[at]].ids.push_back(ids[at].front());
  }

  auto open = places_where(keys.size(), [&](std::uint32_t i) { return !waiting[i].ids.empty(); });
  for (std::uint32_t first = 0; first < kMaxParts && !open.empty(); first += kPartsPerGroup) {
    std::vector<std::string> names;
    std::vector<std::uint32_t> owners;
    for (const std::uint32_t i : open) {
      for (const std::uint64_t id : waiting[i].ids) {
        for (std::uint32_t number = first; number < first + kPartsPerGroup; ++number) {
          names.push_back(part_name(markers[i], id, number));
        }
      }
      owners.resize(names.size(), i);
    }
    PinnedCopies group = pin_all_copies(session, views_of(names));
    const std::vector<Words> headers = read_headers(session, group.leases);
    std::vector<bool> has_more(keys.size());
    for (std::size_t at = 0; at < headers.size(); ++at) {
      const std::uint32_t owner = owners[group.names[at]];
      has_more[owner] = true;
      waiting[owner].parts.push_back({names[group.names[at]], std::move(group.leases[at])});
      decode_header(headers[at], waiting[owner].parts.back());
    }
    std::erase_if(open, [&](std::uint32_t i) { return !has_more[i]; });
  }
  return waiting;
}

Result<NewPart> next_part(DraftState& draft, const WaitingParts& waiting) {
  const std::string marker = marker_name(draft.key);
  if (waiting.ids.empty()) return NewPart{marker, {random_id()}};

  const std::vector<Range> ranges = draft.written().ranges();
  NewPart part{.header = {draft.size, ranges.size()}};
  for (const Range range : ranges) {
    part.header.insert(part.header.end(), {range.offset, range.size});
    NPUKIT_ASSIGN(const std::vector<ConstPiece> pieces, draft.bytes_of(range));
    part.pieces.insert(part.pieces.end(), pieces.begin(), pieces.end());
  }
  // Equal shards that finish together start at different numbers, so none is copied in vain.
  const std::uint64_t size = ranges.front().size;
  const std::uint64_t offset = ranges.front().offset;
  const std::uint64_t stride =
      offset % kShardAlignment == 0 ? round_up(size, kShardAlignment) : size;
  for (std::uint32_t tried = 0; tried < kMaxParts; ++tried) {
    const std::uint32_t group = tried / kPartsPerGroup * kPartsPerGroup;
    const std::uint32_t number = group + (offset / stride + tried) % kPartsPerGroup;
    part.name = part_name(marker, waiting.ids.front(), number);
    if (!waiting.has(part.name)) return part;
  }
  return fail(ErrorCode::NoSpace, "a value can be finished in at most {} parts", kMaxParts);
}

std::vector<Status> put_parts(Session& session, std::span<const NewPart> parts) {
  std::vector<std::vector<ConstPiece>> pieces;
  pieces.reserve(parts.size());
  std::vector<PutItem> items;
  for (const NewPart& part : parts) {
    auto& value = pieces.emplace_back(part.pieces);
    value.insert(value.begin(), {part.header.data(), part.header.size() * sizeof(std::uint64_t)});
    items.push_back({part.name, value});
  }
  std::vector<Status> results(items.size());
  if (!items.empty()) put_values(session, items, {.wait_until_listed = true}, results);
  return results;
}

Status copy_part(Session& session, const WaitingPart& part, DraftState& draft) {
  NPUKIT_ASSIGN(const Held value, whole_value(session, part.lease));
  std::vector<std::vector<ConstPiece>> pieces;
  pieces.reserve(part.ranges.size());
  std::vector<RangeWrite> writes;
  std::uint64_t start = header_bytes(part.ranges.size());
  for (const Range range : part.ranges) {
    pieces.push_back(slice(value.pieces, std::exchange(start, start + range.size), range.size));
    writes.push_back({&draft, range.offset, pieces.back(), Memory::Host});
  }
  for (const Status& written : write_ranges(session, writes)) NPUKIT_TRY(written);
  return {};
}

std::vector<Status> remove_waiting_parts(Session& session, Keys keys) {
  std::vector<Status> results(keys.size());
  const std::vector<std::uint32_t> marked = keys_with_markers(session, keys, results);
  if (marked.empty()) return results;

  std::vector<std::string> names = marker_names(pick(keys, marked));
  for (const WaitingParts& waiting : find_waiting_parts(session, pick(keys, marked))) {
    for (const WaitingPart& part : waiting.parts) names.push_back(part.name);
  }
  std::vector<Status> removed(names.size());
  remove_everywhere(session, views_of(names), removed);
  // Only the markers matter: a part that is left cannot be found, and is evicted in time.
  for (std::size_t at = 0; at < marked.size(); ++at) {
    if (!removed[at] && !is_miss(removed[at])) results[marked[at]] = std::move(removed[at]);
  }
  return results;
}

}  // namespace npukit::store
