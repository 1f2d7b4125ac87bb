#include "store/cache/hot_keys.h"

namespace npukit::store {
namespace {

using HotKeyWords = std::array<std::uint64_t, (kMaxFullKeyBytes + 7) / 8>;

// Times are in ticks of about 17 ms, and wrap around.
constexpr int kTickShift = 24;
constexpr std::uint64_t kTicksPerSecond = 1'000'000'000 >> kTickShift;
// A count is forgotten after this long with no read.
constexpr std::uint64_t kForgottenAfterTicks = 600 * kTicksPerSecond;
// An engine's ranks may all read one key for one request. Within this time they count once.
constexpr std::uint64_t kOneRequestTicks = kTicksPerSecond / 4;

struct ReadCount {
  std::uint64_t tag : 24;
  std::uint64_t reads : 4;
  std::uint64_t client : 10;
  std::uint64_t tick : 26;
};

// Counts the read in the key's bucket, or in the place of that bucket's oldest count.
bool becomes_hot(PlacementState& state, std::uint64_t hash, ReadCount read, unsigned hot_reads) {
  const auto age_of = [&](ReadCount count) {
    return (std::uint64_t{read.tick} - count.tick) % (std::uint64_t{1} << 26);
  };
  const auto count_in = [](const PlacementState::Word& word) {
    return std::bit_cast<ReadCount>(word.load(kRelaxed));
  };
  read.tag = hash >> 40;
  auto& bucket = state.remote_reads[hash % state.remote_reads.size()];
  PlacementState::Word& word = *std::ranges::max_element(bucket, {}, [&](const auto& other) {
    const ReadCount count = count_in(other);
    if (count.reads == 0) return UINT64_MAX - 1;
    return count.tag == read.tag ? UINT64_MAX : age_of(count);
  });
  const ReadCount last = count_in(word);
  const bool is_known =
      last.reads != 0 && last.tag == read.tag && age_of(last) < kForgottenAfterTicks;
  if (is_known && last.client != read.client && age_of(last) < kOneRequestTicks) return false;
  const unsigned reads = (is_known ? last.reads : 0) + 1;
  read.reads = reads < hot_reads ? reads : 0;
  word.store(std::bit_cast<std::uint64_t>(read), kRelaxed);
  return reads >= hot_reads;
}

// A key that finds the queue full comes again after as many reads.
void queue_hot_key(PlacementState& state, const FullKey& key) {
  PlacementState::HotKey& slot = state.hot_keys[state.hot_keys_added % state.hot_keys.size()];
  if (slot.size.load() != 0) return;
  HotKeyWords words{};
  const std::size_t size = key.text().copy(reinterpret_cast<char*>(words.data()), kMaxFullKeyBytes);
  for (std::size_t i = 0; i < words.size(); ++i) slot.words[i].store(words[i], kRelaxed);
  slot.size.store(size);
  ++state.hot_keys_added;
}

}  // namespace

void note_remote_reads(const Pool& pool, NamespaceId space, Keys keys) {
  PlacementState& state = pool.control.placement;
  const unsigned hot_reads = state.hot_reads.load(kRelaxed);
  if (hot_reads == 0 || pool.index.header.ready_arenas.load(kRelaxed) == 0) return;
  const ReadCount read{.client = pool.attachment->client() % kMaxClients,
                       .tick = now_ns() >> kTickShift};
  bool has_news = false;
  for (const std::string_view key : keys) {
    if (!becomes_hot(state, Key::of(key, space).hash, read, hot_reads)) continue;
    queue_hot_key(state, {space, key});
    has_news = true;
  }
  if (has_news) futex_wake(state.hot_keys_added);
}

std::vector<std::string> take_hot_keys(PlacementState& state) {
  std::vector<std::string> keys;
  const std::size_t oldest = state.hot_keys_added;
  for (std::size_t at = oldest; at < oldest + state.hot_keys.size(); ++at) {
    PlacementState::HotKey& slot = state.hot_keys[at % state.hot_keys.size()];
    const std::size_t size = std::min<std::size_t>(slot.size.load(), kMaxFullKeyBytes);
    if (size == 0) continue;
    HotKeyWords words{};
    for (std::size_t i = 0; i < words.size(); ++i) words[i] = slot.words[i].load(kRelaxed);
    slot.size.store(0);
    keys.emplace_back(reinterpret_cast<const char*>(words.data()), size);
  }
  return keys;
}

}  // namespace npukit::store
