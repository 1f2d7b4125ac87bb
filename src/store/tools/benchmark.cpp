#include "store/tools/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "base/errors.h"
#include "npukit/store.h"
#include "store/core/copy/kernel.h"
#include "topology/memory.h"

namespace npukit::store {
namespace {

constexpr int kPasses = 5;
// These generously cover the lists of keys, items and pieces.
constexpr std::uint64_t kBytesPerBlock = 512;
constexpr std::uint64_t kBytesPerPiece = 32;

// Returns the median of `amount` per second. `prepare` runs, untimed, before each pass.
template <typename Prepare, typename Pass>
Result<double> rate(std::uint64_t amount, Prepare prepare, Pass pass) {
  std::array<double, kPasses> seconds{};
  for (double& taken : seconds) {
    NPUKIT_TRY(prepare());
    const auto start = std::chrono::steady_clock::now();
    NPUKIT_TRY(pass());
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return static_cast<double>(amount) / seconds[kPasses / 2];
}

template <typename Item, typename Call>
Status in_batches(const std::vector<Item>& items, std::uint64_t batch, Call call) {
  for (std::span rest(items); !rest.empty();) {
    const auto next = rest.first(std::min<std::uint64_t>(batch, rest.size()));
    for (const Status& status : call(next)) NPUKIT_TRY(status);
    rest = rest.subspan(next.size());
  }
  return {};
}

// It is page-aligned, and every word differs.
class TouchedBuffer {
 public:
  explicit TouchedBuffer(std::uint64_t bytes) : words_((bytes + kAlignment) / 8 + 1) {
    std::iota(words_.begin(), words_.end(), std::uint64_t{1});
  }

  std::byte* data() {
    auto* start = reinterpret_cast<std::byte*>(words_.data());
    return start + -reinterpret_cast<std::uintptr_t>(start) % kAlignment;
  }
  void wipe() { std::ranges::fill(words_, 0); }

 private:
  static constexpr std::size_t kAlignment = 4096;
  std::vector<std::uint64_t> words_;
};

}  // namespace

Result<BenchmarkResult> benchmark(const BenchmarkOptions& options) {
  const std::uint64_t blocks = options.size / options.pieces / options.piece_size;
  if (blocks == 0) {
    return fail(ErrorCode::InvalidArgument, "a working set of {} cannot hold one block of {} x {}",
                format_size(options.size), options.pieces, format_size(options.piece_size));
  }
  const std::uint64_t block_size = options.pieces * options.piece_size;
  const std::uint64_t bytes = blocks * block_size;
  NPUKIT_ASSIGN(Store store, Store::open({.size = blocks * round_up(block_size, kPoolGranuleBytes),
                                          .private_pool = true,
                                          .max_objects = blocks,
                                          .space = options.space}));
  NPUKIT_TRY(topology::require_memory(2 * bytes +
                                      blocks * (kBytesPerBlock + options.pieces * kBytesPerPiece)));
  TouchedBuffer cache(bytes);
  TouchedBuffer gathered(bytes);

  std::vector<std::uint64_t> order(blocks);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(blocks));
  std::vector<std::string> names;
  std::vector<Piece> targets;
  std::vector<ConstPiece> sources;
  for (const std::uint64_t block : order) {
    names.push_back(fmt::format("{:0100}", block));
    for (std::uint64_t piece = 0; piece < options.pieces; ++piece) {
      targets.push_back(
          {cache.data() + (piece * blocks + block) * options.piece_size, options.piece_size});
      sources.push_back({targets.back().data, options.piece_size});
    }
  }
  const std::vector<std::string_view> keys(names.begin(), names.end());
  std::vector<PutItem> puts;
  std::vector<GetItem> gets;
  for (std::uint64_t i = 0; i < blocks; ++i) {
    puts.push_back({keys[i], std::span(sources).subspan(i * options.pieces, options.pieces)});
    gets.push_back({keys[i], std::span(targets).subspan(i * options.pieces, options.pieces)});
  }

  const auto nothing = [] { return Status(); };
  const auto gather = [&] {
    std::byte* to = gathered.data();
    for (const ConstPiece& piece : sources) {
      std::memcpy(std::exchange(to, to + piece.size), piece.data, piece.size);
    }
    return Status();
  };
  const auto put = [&] {
    return in_batches(puts, options.batch, [&](auto batch) { return store.put_batch(batch); });
  };
  const auto wipe = [&] {
    cache.wipe();
    return Status();
  };
  const auto get = [&] {
    return in_batches(gets, options.batch, [&](auto batch) { return store.get_batch(batch); });
  };
  BenchmarkResult result{std::string(copy_kernels().front().name), blocks};
  NPUKIT_ASSIGN(result.memcpy_rate, rate(bytes, nothing, gather));
  NPUKIT_ASSIGN(result.put_rate, rate(bytes, [&] { return store.clear(); }, put));
  NPUKIT_ASSIGN(result.get_rate, rate(bytes, wipe, get));
  NPUKIT_ASSIGN(result.lookup_rate,
                rate(blocks, nothing, [&] { return store.exists_batch(keys); }));

  const std::byte* expected = gathered.data();
  for (const GetItem& item : gets) {
    bool intact = true;
    for (const Piece& piece : item.pieces) {
      intact &=
          std::memcmp(std::exchange(expected, expected + piece.size), piece.data, piece.size) == 0;
    }
    result.corrupt_blocks += intact ? 0 : 1;
  }
  return result;
}

}  // namespace npukit::store
