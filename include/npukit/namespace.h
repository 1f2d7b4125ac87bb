// A namespace is a set of keys with its own name, quota, lifetime and counts. It is no security
// boundary, since a pool's clients map all of the pool.
#pragma once

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "npukit/error.h"

namespace npukit {

// It holds the keys of programs that name no namespace.
inline constexpr std::string_view kDefaultNamespace = "default";
inline constexpr std::size_t kMaxNamespaceNameBytes = 128;
// These count for each pool.
inline constexpr std::size_t kMaxNamespaces = 1024;
inline constexpr std::size_t kMaxQuotas = 255;

// A name has 1 to 128 ASCII letters, digits and ". _ - / : @ +", and does not begin with '-'.
Status check_namespace_name(std::string_view name);

// A field that is left out stays as it is, and 0 means no limit.
struct NamespaceChange {
  // It bounds the namespace in each host's memory, and to the same share of that host's disk.
  std::optional<std::uint64_t> quota_bytes;
  // A value expires this long after its put, in every tier. It applies to stored values too.
  std::optional<std::chrono::milliseconds> ttl;
};

enum class KeyState : std::uint8_t {
  Stored,
  Evicted,
  Expired,
  Removed,
  Unreachable,  // A host or a disk that may have it cannot be asked.
  Unknown,      // It was never stored, or too long ago.
};
inline constexpr std::size_t kKeyStates = 6;
using MissCounts = std::array<std::uint64_t, kKeyStates>;  // The index is a KeyState.

// Returns "stored", "evicted" and so on.
const char* to_string(KeyState state);

// The counts are one pool's. They begin with the namespace's first use there.
struct NamespaceStats {
  std::string name;
  std::uint64_t objects = 0;
  std::uint64_t used_bytes = 0;  // It is the sum of the values' lengths.
  std::uint64_t retained_bytes = 0;
  std::uint64_t disk_objects = 0;
  std::uint64_t disk_used_bytes = 0;
  std::uint64_t quota_bytes = 0;    // It is 0 without a quota.
  std::chrono::milliseconds ttl{};  // It is 0 if values do not expire.
  std::uint64_t lookup_keys = 0;
  std::uint64_t lookup_hits = 0;
  std::uint64_t evictions = 0;
  // Connectors count each request's prompt once, whatever its ranks and retries.
  std::uint64_t asked_tokens = 0;
  std::uint64_t served_tokens = 0;
  // These cover the last 5 to 10 minutes, and are sampled under load.
  MissCounts recent_misses{};
};

// Says what decides an engine's bytes. Engines of one model share nothing if any field differs.
struct ModelIdentity {
  std::string space;  // It is the namespace. Store::record_identity fills it in.
  std::string model;
  std::map<std::string, std::string> fields;

  auto operator<=>(const ModelIdentity&) const = default;
};
// This bounds the text of one identity, with 4 bytes for each string.
inline constexpr std::size_t kMaxIdentityBytes = 8000;

}  // namespace npukit
