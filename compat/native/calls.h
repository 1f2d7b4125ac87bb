#pragma once

#include <array>
#include <string_view>

#include "native/names.h"
#include "store/access.h"
#include "store/cache/cache.h"

namespace npukit::memcache {

// Each call counts as one of these requests to MemCache's meta service. The numbers are part of the
// pool's format.
enum class Call {
  Alloc,
  BatchAlloc,
  Get,
  BatchGet,
  ExistKey,
  BatchExistKey,
  Query,
  BatchQuery,
  Remove,
  BatchRemove,
  UpdateState,
  BatchUpdateState,
  RemoveAll,
  GetAllKeys,
  Mount,
  Unmount,
};
inline constexpr std::array<std::string_view, 16> kCallNames = {
    "alloc",      "batch_alloc",  "get",    "batch_get",    "exist_key",    "batch_exist_key",
    "query",      "batch_query",  "remove", "batch_remove", "update_state", "batch_update_state",
    "remove_all", "get_all_keys", "mount",  "unmount"};

// A batch has the worst outcome of its keys.
enum class Outcome { Success, NotFound, Failure };

template <typename T>
Outcome outcome_of(const Result<T>& result) {
  if (result) return Outcome::Success;
  return result.error().code == ErrorCode::NotFound ? Outcome::NotFound : Outcome::Failure;
}

inline void count(Store& store, Call call, Outcome outcome) {
  if (const auto cache = Access::cache(store)) {
    (*cache)->pool.metrics.count_call(static_cast<std::size_t>(call),
                                      static_cast<std::size_t>(outcome));
  }
}
inline void count(Store& store, Call call, bool found) {
  count(store, call, found ? Outcome::Success : Outcome::NotFound);
}

// Sums over all the pool's clients. `call` is an index into kCallNames.
inline std::uint64_t total(Store& store, std::size_t call, Outcome outcome) {
  const auto cache = Access::cache(store);
  return cache ? (*cache)->pool.metrics.calls(call, static_cast<std::size_t>(outcome)) : 0;
}

}  // namespace npukit::memcache
