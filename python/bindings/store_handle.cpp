#include "store_handle.h"

#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "base/errors.h"
#include "base/parent_only.h"
#include "base/size.h"
#include "store/access.h"
#include "store/cache/getting.h"
#include "store/cache/looking_up.h"
#include "store/tiers/pool/reading.h"
#include "values.h"

namespace npukit::python {
namespace {

// Copying this much takes a few microseconds; getting the GIL back can take five milliseconds.
constexpr std::uint64_t kMaxBytesWithGil = 32 * kKiB;
// Past this, a process exits with its store open, as if it had been killed.
constexpr std::chrono::seconds kMaxWaitAtExit{2};

std::set<StoreHandle*>& handles() {
  static std::set<StoreHandle*> all;
  return all;
}

Piece piece_of(const nb::bytes& bytes) { return {PyBytes_AS_STRING(bytes.ptr()), bytes.size()}; }

// With one look-up. Nothing for whatever takes the longer way, which also names any fault.
std::optional<nb::bytes> small_hit(Store& store, std::string_view key) {
  const auto cache = store::Access::cache(store);
  if (!cache || spans_are_on()) return std::nullopt;
  store::DirectRead read((*cache)->pool);
  const auto size = read.pin((*cache)->space, key);
  if (!size || *size > kMaxBytesWithGil) return std::nullopt;
  nb::bytes value = bytes_of_size(*size);
  read.copy_to(piece_of(value).data);
  return value;
}

// The key got another value after its size was read.
template <typename T>
bool was_replaced(const Result<T>& result) {
  return !result && result.error().code == ErrorCode::SizeMismatch;
}

}  // namespace

StoreHandle::StoreHandle(std::shared_ptr<Store> store)
    : store_(std::move(store)), forks_seen_(fork_count()) {
  handles().insert(this);
}

StoreHandle::~StoreHandle() { handles().erase(this); }

void StoreHandle::close_all() {
  std::set<std::shared_ptr<Store>, std::owner_less<>> stores;
  for (StoreHandle* handle : handles()) {
    if (handle->store_) stores.insert(std::exchange(handle->store_, nullptr));
  }
  // A daemon thread's call shares its store, and the process would not wait for that thread to
  // close it. So this thread waits to be the last owner.
  const auto deadline = std::chrono::steady_clock::now() + kMaxWaitAtExit;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    std::erase_if(stores, [](const auto& store) { return store.use_count() == 1; });
    if (stores.empty() || std::chrono::steady_clock::now() > deadline) return;
  }
}

void StoreHandle::close() {
  std::shared_ptr<Store> store = std::move(store_);
  without_gil([&] {
    store.reset();
    return true;
  });
}

const std::shared_ptr<Store>& StoreHandle::shared() const {
  if (!store_) raise(make_exception({ErrorCode::Closed, "the store is closed"}));
  return store_;
}

Store& StoreHandle::quick() const {
  // A forked child's first call joins the pool, and that can wait.
  if (forks_seen_ != fork_count() &&
      call([](Store& store) { return store::Access::cache(store); })) {
    forks_seen_ = fork_count();
  }
  return *shared();
}

Result<bool> StoreHandle::exists(std::string_view key) const {
  return info(key).map([](const std::optional<ObjectInfo>& found) { return found.has_value(); });
}

std::optional<ObjectInfo> StoreHandle::info_in_pool(std::string_view key) const {
  const auto cache = store::Access::cache(quick());
  return cache ? store::describe((*cache)->pool, (*cache)->space, key) : std::nullopt;
}

bool StoreHandle::has_other_tiers() const {
  const auto cache = store::Access::cache(quick());
  return cache && (*cache)->has_other_tiers();
}

Result<std::optional<ObjectInfo>> StoreHandle::info(std::string_view key) const {
  NPUKIT_ASSIGN(store::Cache* const cache, store::Access::cache(quick()));
  if (!cache->has_other_tiers()) return store::find_info(*cache, key);
  if (const std::optional<ObjectInfo> in_pool = store::describe(cache->pool, cache->space, key)) {
    cache->look_ups.count(1, 0);
    return in_pool;
  }
  return call([&](Store& store) { return store.info(key); });
}

Result<nb::bytes> StoreHandle::get_bytes(std::string_view key) const {
  if (std::optional<nb::bytes> value = small_hit(quick(), key)) return std::move(*value);
  for (;;) {
    const auto in_memory = info_in_pool(key);
    if (!in_memory && has_other_tiers()) {
      std::vector<Result<nb::bytes>> remote = try_get({&key, 1});
      if (was_replaced(remote.front())) continue;
      return std::move(remote.front());
    }
    nb::bytes value = bytes_of_size(in_memory.value_or(ObjectInfo{}).size);
    const Piece piece = piece_of(value);
    const auto get = [&](Store& store) { return store.get({key, {&piece, 1}}); };
    const Status status = piece.size <= kMaxBytesWithGil ? get(quick()) : call(get);
    if (status) return value;
    if (!was_replaced(status)) return Failure(status.error());
  }
}

std::vector<Result<nb::bytes>> StoreHandle::get_bytes(
    std::span<const std::string_view> keys) const {
  std::vector<Result<nb::bytes>> values = try_get(keys);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (was_replaced(values[i])) values[i] = get_bytes(keys[i]);
  }
  return values;
}

std::vector<Result<nb::bytes>> StoreHandle::try_get(std::span<const std::string_view> keys) const {
  std::shared_ptr<Store> open = shared();
  std::optional<store::SizedGet> sized;
  const Status located = without_gil([&]() -> Status {
    NPUKIT_ASSIGN(store::Cache * cache, store::Access::cache(*open));
    sized.emplace(*cache, keys);
    return {};
  });
  std::vector<Result<nb::bytes>> values;
  if (!located) {
    values.assign(keys.size(), Failure(located.error()));
    return values;
  }
  std::vector<Piece> buffers;
  for (const std::uint64_t size : sized->sizes()) {
    buffers.push_back(piece_of(*values.emplace_back(bytes_of_size(size))));
  }
  const std::vector<Status> statuses = without_gil([&] {
    std::vector<Status> got = sized->into(buffers);
    // Closing connections, or the store, can wait.
    sized.reset();
    open.reset();
    return got;
  });
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (!statuses[i]) values[i] = Failure(statuses[i].error());
  }
  return values;
}

}  // namespace npukit::python
