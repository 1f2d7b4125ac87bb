// Times the store's C++ calls with their pieces ready, in the process and on the memory of the
// Python calls that they are compared with. Loaded by suite/paged.py.

#include <chrono>

#include "npukit/store.h"

namespace {

template <typename Item, typename AnyPiece>
double time_batch(npukit::Store& store,
                  std::vector<npukit::Status> (npukit::Store::*call)(std::span<const Item>),
                  std::span<const char* const> keys, const void* table, std::size_t each) {
  const std::span pieces(static_cast<const AnyPiece*>(table), keys.size() * each);
  std::vector<Item> items(keys.size());
  for (std::size_t i = 0; i < keys.size(); ++i)
    items[i] = {keys[i], pieces.subspan(i * each, each)};
  const auto start = std::chrono::steady_clock::now();
  const std::vector<npukit::Status> results = (store.*call)(items);
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  for (const npukit::Status& result : results) {
    if (!result) return -1;
  }
  return time.count();
}

}  // namespace

// `table` has `each` pairs of an address and a size for each key. Gives seconds, or -1 on failure.
extern "C" [[gnu::visibility("default")]] double time_ready_pieces(
    bool is_put, const char* const* keys, std::size_t count, const void* table, std::size_t each) {
  using npukit::Store;
  static npukit::Result<Store> store = Store::open({.create = false, .lend = 0});
  if (!store) return -1;
  return is_put ? time_batch<npukit::PutItem, npukit::ConstPiece>(*store, &Store::put_batch,
                                                                  {keys, count}, table, each)
                : time_batch<npukit::GetItem, npukit::Piece>(*store, &Store::get_batch,
                                                             {keys, count}, table, each);
}
