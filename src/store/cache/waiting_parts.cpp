// A marker is one 64-bit id. A part is 64-bit words, followed by its ranges' bytes back to back:
// the whole value's size, the number of ranges, and each range's offset and size.
#include "store/cache/waiting_parts.h"

#include "base/random.h"
#include "store/core/digest.h"
#include "store/core/fan_out.h"
#include "store/core/pieces.h"
#include "store/tiers/pool/lending.h"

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
  const Digest digest = Digest::of({0, key});
  return fmt::format("npukit-shard:{:016x}{:016x}", digest.high, digest.low);
}

std::string part_name(std::string_view marker, std::uint64_t id, std::uint32_t number) {
  return fmt::format("{}:{:016x}:{}", marker, id, number);
}

std::vector<std::string_view> views_of(const std::vector<std::string>& names) {
  return {names.begin(), names.end()};
}

// Pins every host's value under each of some names.
struct PinnedCopies {
  std::vector<std::uint32_t> names;  // Each is the index of a lease's name.
  std::vector<LeaseState> leases;
};

PinnedCopies pin_all_copies(Cache& cache, Keys names) {
  PinnedCopies copies;
  std::mutex mutex;
  const auto add = [&](Indices indices, std::vector<Result<LeaseState>> leases) {
    const std::scoped_lock lock(mutex);
    for (std::size_t at = 0; at < indices.size(); ++at) {
      if (!leases[at]) continue;
      copies.names.push_back(indices[at]);
      copies.leases.push_back(std::move(*leases[at]));
    }
  };
  const std::vector<std::uint32_t> all = all_indices(names.size());
  add(all, lease_in_pool(cache, names, Purpose::Internal));
  if (!cache.cluster.has_peers()) return copies;

  const Locations where = cache.locate(names, all, Copies::Reachable, TimeoutKind::Transfer);
  FanOut<Source> sources;
  std::unordered_map<const Source*, Tier*> tier_of;
  for (const auto& [name, tier, source, info] : where.found_so_far()) {
    if (source->is_local || info.tier != TierKind::Memory) continue;
    sources.add(*source, name);
    tier_of[source] = tier;
  }
  sources.run([&](Source& source, Indices indices) {
    add(indices,
        lease_at(cache, *tier_of.at(&source), source, pick(names, indices), kRemotePartPin));
  });
  return copies;
}

// Fills each list with the first words of its value. A list that cannot be filled is emptied.
void read_words(Cache& cache, std::span<const LeaseState> values, std::span<Words> words) {
  if (values.empty()) return;
  std::vector<Piece> pieces(values.size());
  std::vector<RangeRead> reads;
  for (std::size_t i = 0; i < values.size(); ++i) {
    pieces[i] = {words[i].data(), words[i].size() * sizeof(std::uint64_t)};
    reads.push_back({values[i].entry, values[i].remote.get(), 0, {&pieces[i], 1}, Memory::Host});
  }
  std::vector<Status> results(values.size());
  read_ranges(cache.pool, reads, results);
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!results[i]) words[i].clear();
  }
}

std::uint64_t header_bytes(std::size_t ranges) {
  return (kPartHeadWords + 2 * ranges) * sizeof(std::uint64_t);
}

// Anybody can put a value under such a name, so nothing in it is trusted.
void decode_header(const Words& header, WaitingPart& part) {
  if (header.empty() || header[0] > kMaxPoolBytes) return;
  std::vector<Range> ranges;
  std::uint64_t bytes = 0;
  for (std::size_t at = kPartHeadWords; at < header.size(); at += 2) {
    const Range range{header[at], header[at + 1]};
    if (range.offset > header[0] || range.size > header[0] - range.offset) return;
    bytes += range.size;
    if (bytes > header[0]) return;
    ranges.push_back(range);
  }
  if (header_bytes(ranges.size()) + bytes != part.lease.size) return;
  part.value_size = header[0];
  part.ranges = std::move(ranges);
}

std::vector<Words> read_headers(Cache& cache, std::span<const LeaseState> parts) {
  std::vector<Words> headers(parts.size(), Words(kPartHeadWords));
  read_words(cache, parts, headers);
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const bool fits = !headers[i].empty() && headers[i][1] <= parts[i].size / sizeof(Range);
    headers[i].resize(fits ? kPartHeadWords + 2 * headers[i][1] : 0);
  }
  read_words(cache, parts, headers);
  return headers;
}

std::vector<std::string> marker_names(Keys keys) {
  std::vector<std::string> names(keys.size());
  std::ranges::transform(keys, names.begin(), marker_name);
  return names;
}

// A marker on a host that does not answer counts. `complete` fails if the directory may have more.
std::vector<std::uint32_t> keys_with_markers(Cache& cache, Keys keys, Status& complete) {
  const std::vector<std::string> names = marker_names(keys);
  const std::vector<std::string_view> markers = views_of(names);
  const std::vector<Found> found = find_all(cache.pool, cache.space, markers);
  Locations where;
  if (cache.cluster.has_peers()) {
    where = cache.locate(markers, all_indices(keys.size()), Copies::All, TimeoutKind::Transfer);
    complete = where.complete;
  }
  return indices_where(keys.size(),
                       [&](std::uint32_t i) { return found[i] || !where.of(i).empty(); });
}

// Returns the keys' markers, and then their parts.
std::vector<std::string> names_in_use(Cache& cache, Keys keys) {
  std::vector<std::string> names = marker_names(keys);
  for (const WaitingParts& waiting : find_waiting_parts(cache, keys)) {
    for (const WaitingPart& part : waiting.parts) names.push_back(part.name);
  }
  return names;
}

}  // namespace

bool WaitingParts::has(std::string_view name) const {
  return std::ranges::find(parts, name, &WaitingPart::name) != parts.end();
}

std::vector<WaitingParts> find_waiting_parts(Cache& cache, Keys keys) {
  std::vector<WaitingParts> waiting(keys.size());
  const std::vector<std::string> markers = marker_names(keys);
  const PinnedCopies marked = pin_all_copies(cache, views_of(markers));
  std::vector<Words> ids(marked.leases.size(), Words(1));
  read_words(cache, marked.leases, ids);
  for (std::size_t at = 0; at < ids.size(); ++at) {
    if (!ids[at].empty()) waiting[marked.names[at]].ids.push_back(ids[at].front());
  }

  auto open = indices_where(keys.size(), [&](std::uint32_t i) { return !waiting[i].ids.empty(); });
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
    PinnedCopies group = pin_all_copies(cache, views_of(names));
    const std::vector<Words> headers = read_headers(cache, group.leases);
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

std::uint64_t put_marker(Cache& cache, std::string_view key) {
  const NewPart marker{marker_name(key), {random_id()}};
  put_parts(cache, {&marker, 1});
  const std::vector<std::uint64_t> ids = find_waiting_parts(cache, {&key, 1}).front().ids;
  return ids.empty() ? 0 : ids.front();
}

bool has_marker(Cache& cache, std::string_view key, std::uint64_t id) {
  return std::ranges::count(find_waiting_parts(cache, {&key, 1}).front().ids, id) != 0;
}

Result<NewPart> next_part(DraftState& draft, const WaitingParts& waiting, std::uint64_t hint) {
  const std::string marker = marker_name(draft.key);
  if (waiting.ids.empty()) return NewPart{marker, {random_id()}};

  const std::vector<Range> ranges = draft.written().ranges();
  NewPart part{.header = {draft.size, ranges.size()}};
  for (const Range range : ranges) {
    part.header.insert(part.header.end(), {range.offset, range.size});
    NPUKIT_ASSIGN(const std::vector<ConstPiece> pieces, draft.bytes_of(range));
    part.pieces.insert(part.pieces.end(), pieces.begin(), pieces.end());
  }
  for (std::uint32_t tried = 0; tried < kMaxParts; ++tried) {
    const std::uint32_t group = tried / kPartsPerGroup * kPartsPerGroup;
    const std::uint32_t number = group + (hint + tried) % kPartsPerGroup;
    part.name = part_name(marker, waiting.ids.front(), number);
    if (!waiting.has(part.name)) return part;
  }
  return fail(ErrorCode::NoSpace, "a value can be finished in at most {} parts", kMaxParts);
}

std::vector<Status> put_parts(Cache& cache, std::span<const NewPart> parts) {
  std::vector<std::vector<ConstPiece>> pieces;
  pieces.reserve(parts.size());
  std::vector<PutItem> items;
  for (const NewPart& part : parts) {
    auto& value = pieces.emplace_back(part.pieces);
    value.insert(value.begin(), {part.header.data(), part.header.size() * sizeof(std::uint64_t)});
    items.push_back({part.name, value});
  }
  return items.empty() ? Statuses() : cache.put(items, {.wait_until_listed = true});
}

Status copy_part(Cache& cache, const WaitingPart& part, DraftState& draft) {
  NPUKIT_ASSIGN(const Held value, whole_value(cache.pool, part.lease));
  std::vector<std::vector<ConstPiece>> pieces;
  pieces.reserve(part.ranges.size());
  std::vector<RangeWrite> writes;
  std::uint64_t start = header_bytes(part.ranges.size());
  for (const Range range : part.ranges) {
    pieces.push_back(slice(value.pieces, std::exchange(start, start + range.size), range.size));
    writes.push_back({&draft, range.offset, pieces.back(), Memory::Host});
  }
  for (const Status& written : write_ranges(cache.pool, writes)) NPUKIT_TRY(written);
  return {};
}

void discard_waiting_parts(Cache& cache, Keys keys) {
  Status ignored;
  const std::vector<std::uint32_t> marked = keys_with_markers(cache, keys, ignored);
  if (!marked.empty()) cache.discard(views_of(names_in_use(cache, pick(keys, marked))));
}

std::vector<Status> remove_waiting_parts(Cache& cache, Keys keys) {
  std::vector<Status> results(keys.size());
  Status complete;
  std::vector<std::uint32_t> marked = keys_with_markers(cache, keys, complete);
  // A removal reaches every host, whether or not a shard can list its key.
  if (!complete) marked = all_indices(keys.size());
  if (marked.empty()) return results;

  Statuses removed = cache.remove(views_of(names_in_use(cache, pick(keys, marked))));
  // Only the markers matter: a part that is left cannot be found, and is evicted in time.
  for (std::size_t at = 0; at < marked.size(); ++at) {
    if (!removed[at] && !is_miss(removed[at])) results[marked[at]] = std::move(removed[at]);
  }
  return results;
}

}  // namespace npukit::store
