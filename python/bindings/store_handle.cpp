#include "store_handle.h"

#include <pthread.h>

#include <set>

#include "base/errors.h"
#include "base/size.h"
#include "store/access.h"
#include "store/getting.h"

namespace npukit::python {
namespace {

// Copying this much takes a few microseconds; getting the GIL back can take five milliseconds.
constexpr std::uint64_t kMostBytesWithGil = 32 * kKiB;

unsigned forks() {
  static unsigned count = 0;
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, [] { ++count; });
  return count;
}

std::set<StoreHandle*>& handles() {
  static std::set<StoreHandle*> all;
  return all;
}

// A bytes object that is still to be filled.
nb::bytes bytes_of_size(std::uint64_t size) {
  PyObject* bytes = PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size));
  if (bytes == nullptr) throw nb::python_error();
  return nb::steal<nb::bytes>(bytes);
}

Piece piece_of(const nb::bytes& bytes) { return {PyBytes_AS_STRING(bytes.ptr()), bytes.size()}; }

// The key got another value after its size was read.
bool was_replaced(const Status& status) {
  return !status && status.error().code == ErrorCode::SizeMismatch;
}

}  // namespace

StoreHandle::StoreHandle(std::shared_ptr<Store> store)
    : store_(std::move(store)), forks_seen_(forks()) {
  handles().insert(this);
}

StoreHandle::~StoreHandle() { handles().erase(this); }

void StoreHandle::close_all() {
  for (StoreHandle* handle : handles()) handle->store_.reset();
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
  if (forks_seen_ != forks() && call([](Store& store) { return store.exists({}); })) {
    forks_seen_ = forks();
  }
  return *shared();
}

Result<bool> StoreHandle::exists(std::string_view key) const {
  return info(key).map([](const std::optional<ObjectInfo>& found) { return found.has_value(); });
}

Result<std::optional<ObjectInfo>> StoreHandle::info(std::string_view key) const {
  Store& nearby = quick();
  auto in_memory = nearby.info_in_memory(key);
  if (!in_memory || *in_memory || !nearby.reaches_further()) return in_memory;
  return call([&](Store& store) { return store.info(key); });
}

std::vector<std::uint64_t> StoreHandle::sizes_of(std::span<const std::string_view> keys) const {
  return call([&](Store& store) {
    const auto session = store::Access::session(store);
    return session ? store::sizes_to_get(**session, keys) : std::vector<std::uint64_t>(keys.size());
  });
}

Result<nb::bytes> StoreHandle::get_bytes(std::string_view key) const {
  for (;;) {
    const auto in_memory = quick().info_in_memory(key).value_or(std::nullopt);
    const bool may_wait = !in_memory && quick().reaches_further();
    nb::bytes value = bytes_of_size(may_wait ? sizes_of({&key, 1}).front()
                                             : in_memory.value_or(ObjectInfo{}).size);
    const Piece piece = piece_of(value);
    const auto get = [&](Store& store) { return store.get({key, {&piece, 1}}); };
    const Status status = piece.size <= kMostBytesWithGil && !may_wait ? get(quick()) : call(get);
    if (status) return value;
    if (!was_replaced(status)) return Failure(status.error());
  }
}

std::vector<Result<nb::bytes>> StoreHandle::get_bytes(
    std::span<const std::string_view> keys) const {
  std::vector<Result<nb::bytes>> values;
  const std::vector<std::uint64_t> sizes = sizes_of(keys);
  std::vector<Piece> pieces(keys.size());
  std::vector<GetItem> items(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i) {
    pieces[i] = piece_of(*values.emplace_back(bytes_of_size(sizes[i])));
    items[i] = {keys[i], {&pieces[i], 1}};
  }
  const auto statuses = call([&](Store& store) { return store.get_batch(items); });
  for (std::size_t i = 0; i < keys.size(); ++i) {
    if (statuses[i]) continue;
    values[i] = was_replaced(statuses[i]) ? get_bytes(keys[i]) : Failure(statuses[i].error());
  }
  return values;
}

}  // namespace npukit::python
