#include "store/tools/benchmark.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "base/errors.h"
#include "device/buffer.h"
#include "npukit/store.h"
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

Result<std::uint64_t> count_blocks(const BenchmarkOptions& options) {
  const std::uint64_t blocks = options.size / options.pieces / options.piece_size;
  if (blocks == 0) {
    return fail(ErrorCode::InvalidArgument, "a working set of {} cannot hold one block of {} x {}",
                format_size(options.size), options.pieces, format_size(options.piece_size));
  }
  return blocks;
}

// It also checks that the host has memory for two copies of the working set besides.
Result<Store> open_store(const BenchmarkOptions& options, std::uint64_t blocks) {
  const std::uint64_t block_size = options.pieces * options.piece_size;
  NPUKIT_ASSIGN(Store store, Store::open({.size = blocks * round_up(block_size, kPoolGranuleBytes),
                                          .private_pool = true,
                                          .device = options.device,
                                          .max_objects = blocks,
                                          .space = options.space}));
  NPUKIT_TRY(topology::require_memory(
      blocks * (2 * block_size + kBytesPerBlock + options.pieces * kBytesPerPiece)));
  return store;
}

// The items for a cache of one array for each piece, indexed by block, in random order.
struct Blocks {
  Blocks(std::byte* cache, Memory memory, std::uint64_t blocks, std::uint64_t pieces,
         std::uint64_t piece_size) {
    std::vector<std::uint64_t> order(blocks);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, std::mt19937_64(blocks));
    for (const std::uint64_t block : order) {
      names.push_back(fmt::format("{:0100}", block));
      for (std::uint64_t piece = 0; piece < pieces; ++piece) {
        targets.push_back({cache + (piece * blocks + block) * piece_size, piece_size});
        sources.push_back({targets.back().data, piece_size});
      }
    }
    keys.assign(names.begin(), names.end());
    for (std::uint64_t i = 0; i < blocks; ++i) {
      puts.push_back({keys[i], std::span(sources).subspan(i * pieces, pieces), memory});
      gets.push_back({keys[i], std::span(targets).subspan(i * pieces, pieces), memory});
    }
  }
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;

  Status put(Store& store, std::uint64_t batch) const {
    return in_batches(puts, batch, [&](auto items) { return store.put_batch(items); });
  }
  Status get(Store& store, std::uint64_t batch) const {
    return in_batches(gets, batch, [&](auto items) { return store.get_batch(items); });
  }
  template <typename IsIntact>
  [[nodiscard]] std::uint64_t count_corrupt(IsIntact is_intact) const {
    return std::ranges::count_if(gets, [&](const GetItem& item) {
      return std::ranges::count_if(item.pieces, std::ref(is_intact)) != std::ssize(item.pieces);
    });
  }

  std::vector<std::string> names;
  std::vector<std::string_view> keys;
  std::vector<Piece> targets;
  std::vector<ConstPiece> sources;
  std::vector<PutItem> puts;
  std::vector<GetItem> gets;
};

Status nothing() { return {}; }

Status measure_device(device::Runtime& runtime, device::Context& context,
                      const BenchmarkOptions& options, int device, DeviceBenchmarkResult& result) {
  const std::uint64_t bytes = result.blocks * options.pieces * options.piece_size;
  NPUKIT_ASSIGN(Store store, open_store(options, result.blocks));
  NPUKIT_ASSIGN(const device::Buffer cache, device::Buffer::on_device(runtime, device, bytes));
  NPUKIT_ASSIGN(device::Buffer pinned, device::Buffer::pinned(runtime, device, bytes));
  TouchedBuffer original(bytes);

  const auto copy = [&](device::CopyKind kind, const device::Copy& whole) -> Status {
    const auto copied = context.copy(kind, {&whole, 1});
    if (copied) return {};
    if (copied.error().may_be_in_flight) pinned.abandon();
    return Failure(copied.error().error);
  };
  const auto upload = [&] {
    return copy(device::CopyKind::HostToDevice, {cache.data(), pinned.data(), bytes});
  };
  const auto download = [&] {
    return copy(device::CopyKind::DeviceToHost, {pinned.data(), cache.data(), bytes});
  };
  const auto wipe = [&] {
    std::memset(pinned.data(), 0, bytes);
    return upload();
  };
  const Blocks blocks(cache.data(), Memory::Device, result.blocks, options.pieces,
                      options.piece_size);
  const auto put = [&] { return blocks.put(store, options.batch); };
  const auto get = [&] { return blocks.get(store, options.batch); };
  std::memcpy(pinned.data(), original.data(), bytes);
  NPUKIT_TRY(upload());
  NPUKIT_ASSIGN(result.direct.put, rate(bytes, [&] { return store.clear(); }, put));
  NPUKIT_ASSIGN(result.direct.get, rate(bytes, wipe, get));
  NPUKIT_TRY(download());
  result.corrupt_blocks = blocks.count_corrupt([&](const Piece& piece) {
    const std::ptrdiff_t offset = static_cast<std::byte*>(piece.data) - cache.data();
    return std::memcmp(pinned.data() + offset, original.data() + offset, piece.size) == 0;
  });
  NPUKIT_ASSIGN(result.pinned.put, rate(bytes, nothing, download));
  NPUKIT_ASSIGN(result.pinned.get, rate(bytes, nothing, upload));
  return {};
}

}  // namespace

Result<BenchmarkResult> benchmark(const BenchmarkOptions& options) {
  NPUKIT_ASSIGN(const std::uint64_t count, count_blocks(options));
  const std::uint64_t bytes = count * options.pieces * options.piece_size;
  NPUKIT_ASSIGN(Store store, open_store(options, count));
  TouchedBuffer cache(bytes);
  TouchedBuffer gathered(bytes);
  const Blocks blocks(cache.data(), Memory::Host, count, options.pieces, options.piece_size);

  const auto gather = [&] {
    std::byte* to = gathered.data();
    for (const ConstPiece& piece : blocks.sources) {
      std::memcpy(std::exchange(to, to + piece.size), piece.data, piece.size);
    }
    return Status();
  };
  const auto put = [&] { return blocks.put(store, options.batch); };
  const auto wipe = [&] {
    cache.wipe();
    return Status();
  };
  const auto get = [&] { return blocks.get(store, options.batch); };
  BenchmarkResult result{count};
  NPUKIT_ASSIGN(result.memcpy_rate, rate(bytes, nothing, gather));
  NPUKIT_ASSIGN(result.put_rate, rate(bytes, [&] { return store.clear(); }, put));
  NPUKIT_ASSIGN(result.get_rate, rate(bytes, wipe, get));
  NPUKIT_ASSIGN(result.lookup_rate,
                rate(count, nothing, [&] { return store.exists_batch(blocks.keys); }));

  const std::byte* expected = gathered.data();
  result.corrupt_blocks = blocks.count_corrupt([&](const Piece& piece) {
    return std::memcmp(std::exchange(expected, expected + piece.size), piece.data, piece.size) == 0;
  });
  return result;
}

Result<DeviceBenchmarkResult> benchmark_device(const BenchmarkOptions& options) {
  NPUKIT_ASSIGN(const std::uint64_t blocks, count_blocks(options));
  NPUKIT_ASSIGN(device::Runtime* const runtime, device::default_runtime());
  if (!runtime->is_accelerator()) {
    return fail(ErrorCode::Device,
                "there is no accelerator to measure: `npukit doctor` shows what was found");
  }
  const int device = options.device.value_or(0);
  DeviceBenchmarkResult result{std::string(runtime->name()), blocks};
  // An engine's threads have a device set.
  NPUKIT_TRY(runtime->with_device(device, [&](device::Context& context) {
    return measure_device(*runtime, context, options, device, result);
  }));
  return result;
}

}  // namespace npukit::store
