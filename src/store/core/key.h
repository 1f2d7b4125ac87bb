#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstdint>
#include <string_view>

#include "base/errors.h"
#include "npukit/store.h"

namespace npukit::store {

// It is the hash of the namespace's name, and 0 for the default one.
using NamespaceId = std::uint64_t;

inline NamespaceId namespace_id(std::string_view name) {
  return name == kDefaultNamespace ? 0 : XXH3_64bits(name.data(), name.size());
}

// Two equal texts have equal hashes only in one namespace, so the hash also tells namespaces apart.
struct Key {
  std::string_view text;
  std::uint64_t hash = 0;

  static Key of(std::string_view text, NamespaceId space = 0) {
    return {text, XXH3_64bits(text.data(), text.size()) ^ space};
  }
};

inline bool is_valid_key(std::string_view key) {
  return !key.empty() && key.size() <= kMaxKeyBytes;
}

inline Failure invalid_key(std::string_view key) {
  return fail(ErrorCode::InvalidArgument, "a key has 1 to {} bytes, and this one has {}",
              kMaxKeyBytes, key.size());
}

inline Failure size_mismatch(std::uint64_t value_size, std::uint64_t buffer_size) {
  return fail(ErrorCode::SizeMismatch, "the value has {} bytes, but the buffers have {}",
              value_size, buffer_size);
}

template <typename T>
bool is_miss(const Result<T>& result) {
  return !result && result.error().code == ErrorCode::NotFound;
}

inline bool is_unreachable(const Error& error) { return error.code == ErrorCode::Unreachable; }

// The message is short enough that a miss allocates nothing.
inline Failure no_such_key() { return Failure(Error{ErrorCode::NotFound, "no such key"}); }

}  // namespace npukit::store
