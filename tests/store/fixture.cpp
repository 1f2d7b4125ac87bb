#include "store/fixture.h"

#include <algorithm>
#include <cstring>

#include "store/tiers/pool/index/crash_point.h"
#include "store/tiers/pool/memory/segment.h"
#include "store/tiers/pool/resizing.h"
#include "support/emulation.h"

namespace npukit::test {
namespace {

std::size_t size_for(std::string_view key) {
  const std::size_t hash = std::hash<std::string_view>()(key);
  return hash / 16 % (std::size_t{16} << hash % 13);
}

testing::AssertionResult failure_of(const Error& error) {
  return testing::AssertionFailure() << error.message;
}

testing::AssertionResult read_batch(Store& store, const Names& keys) {
  std::vector<Bytes> buffers(keys.size());
  std::vector<Piece> pieces(keys.size());
  std::vector<GetItem> items(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    buffers[i].resize(size_for(keys[i]));
    pieces[i] = {buffers[i].data(), buffers[i].size()};
    items[i] = {keys[i], {&pieces[i], 1}};
  }
  const auto results = store.get_batch(items);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!results[i]) {
      if (results[i].error().code != ErrorCode::NotFound) return failure_of(results[i].error());
    } else if (buffers[i] != value_for(keys[i], buffers[i].size())) {
      return testing::AssertionFailure() << "wrong bytes under " << keys[i];
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult read_view(Store& store, const std::string& key) {
  const auto view = store.view(key);
  if (!view) return failed_with(view, ErrorCode::NotFound);
  const Bytes expected = value_for(key, size_for(key));
  Bytes seen;
  for (const ConstPiece& piece : view->pieces()) {
    const auto* start = static_cast<const std::byte*>(piece.data);
    seen.insert(seen.end(), start, start + piece.size);
  }
  return testing::AssertionResult(seen == expected) << "wrong bytes in a view of " << key;
}

template <typename Size>
Status put_sized(Store& store, const Names& keys, Size size_of) {
  std::vector<Bytes> values(keys.size());
  std::vector<ConstPiece> pieces(keys.size());
  std::vector<PutItem> items(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    values[i] = value_for(keys[i], size_of(keys[i]));
    pieces[i] = {values[i].data(), values[i].size()};
    items[i] = {keys[i], {&pieces[i], 1}};
  }
  for (const Status& status : store.put_batch(items)) {
    if (!status) return status;
  }
  return {};
}

}  // namespace

Bytes value_for(std::string_view key, std::size_t size) {
  Bytes value(round_up(size, 8));
  std::uint64_t word = std::hash<std::string_view>()(key) + size;
  for (std::size_t at = 0; at < size; at += 8, word += 0x9E3779B97F4A7C15) {
    std::memcpy(&value[at], &word, 8);
  }
  value.resize(size);
  return value;
}

Names names(const std::string& prefix, std::size_t count) {
  Names keys(count);
  for (std::size_t i = 0; i < count; ++i) keys[i] = prefix + std::to_string(i);
  return keys;
}

std::vector<std::string_view> views_of(const Names& keys) { return {keys.begin(), keys.end()}; }

Status put(Store& store, std::string_view key, std::size_t size) {
  return store.put(key, value_for(key, size));
}

Status put_all(Store& store, const Names& keys, std::size_t size) {
  return put_sized(store, keys, [size](std::string_view) { return size; });
}

testing::AssertionResult holds(Store& store, std::string_view key, std::size_t size) {
  const auto value = store.get(key);
  if (!value) return failure_of(value.error()) << ": " << key;
  return testing::AssertionResult(*value == value_for(key, size)) << "wrong bytes under " << key;
}

std::size_t count_stored(Store& store, const Names& keys) {
  const auto stored = must(store.exists_batch(views_of(keys)));
  return std::count(stored.begin(), stored.end(), true);
}

testing::AssertionResult random_operation(Store& store, std::mt19937_64& random,
                                          std::size_t key_count) {
  Names keys(1 + random() % 8);
  for (std::string& key : keys) {
    const std::size_t number = random() % key_count;
    key = std::string(number % 250, 'k') + std::to_string(number);
  }
  const auto choice = random() % 1000;
  if (choice < 450) return succeeded(put_sized(store, keys, size_for));
  if (choice < 750) return read_batch(store, keys);
  if (choice < 850) return read_view(store, keys[0]);
  if (choice < 950) {
    const auto value = store.get(keys[0]);
    if (!value) return failed_with(value, ErrorCode::NotFound);
    return testing::AssertionResult(*value == value_for(keys[0], size_for(keys[0])));
  }
  if (choice == 999) return succeeded(store.clear());
  const Status removed = store.remove(keys[0]);
  return removed ? testing::AssertionSuccess() : failed_with(removed, ErrorCode::NotFound);
}

testing::AssertionResult nothing_is_lost(Store& store) {
  for (int round = 0; round < 2; ++round) {
    const auto problems = must(store.check());
    if (!problems.empty()) return testing::AssertionFailure() << problems.front();
    must(store.clear());
  }
  const PoolStats stats = must(store.stats());
  return testing::AssertionResult(stats.free_bytes == stats.capacity_bytes && stats.objects == 0 &&
                                  stats.used_bytes == 0 && stats.pinned_objects == 0)
         << stats.free_bytes << " of " << stats.capacity_bytes << " bytes are free, with "
         << stats.objects << " objects and " << stats.pinned_objects << " pins";
}

void signal_at(int signal, const std::string& step, int nth) {
  static struct {
    int signal;
    std::string step;
    int left;
  } plan;
  plan = {signal, step, nth};
  store::crash_hook = [](const char* reached) {
    if (plan.step == reached && --plan.left == 0) raise(plan.signal);
  };
}

PoolTest::PoolTest() : pool("test-" + std::to_string(std::random_device()())) {
  unsetenv("NPUKIT_KEEP");
}

void PoolTest::TearDown() { (void)destroy_pool(pool, true); }

std::uint64_t PoolTest::default_max_objects(std::optional<std::uint64_t> size) {
  // QEMU keeps a record for each page ever mapped. So each use of the usual index, of tens of GiB,
  // leaks memory and slows every fork.
  if (!is_emulated()) return 0;
  return size ? store::keys_for(*size) : 1 << 17;
}

void PoolTest::create(std::uint64_t size) const {
  must(create_pool(pool, size, default_max_objects(size)));
}

Result<Store> PoolTest::try_open(StoreOptions options) const {
  options.pool = pool;
  if (options.max_objects == 0) options.max_objects = default_max_objects(options.size);
  return Store::open(options);
}

Store PoolTest::open(StoreOptions options) const { return must(try_open(std::move(options))); }

std::size_t PoolTest::segment_count() const {
  return std::ranges::count_if(store::list_segments(), [&](const store::SegmentInfo& segment) {
    return segment.label && segment.label->pool_name() == pool;
  });
}

bool PoolTest::left_nothing() const {
  return segment_count() == 0 && access(file_path().c_str(), F_OK) != 0;
}

std::optional<PoolListing> PoolTest::listing() const {
  for (const PoolListing& listed : must(list_pools())) {
    if (listed.name == pool) return listed;
  }
  return std::nullopt;
}

}  // namespace npukit::test
