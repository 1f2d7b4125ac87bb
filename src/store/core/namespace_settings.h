// Pools, disk folders and the directory each keep a copy of these. The higher version wins.
#pragma once

#include <string>
#include <vector>

#include "store/core/clock.h"

namespace npukit::store {

inline constexpr std::chrono::years kMaxTtl{10};

struct Setting {
  std::uint64_t value = 0;  // It is 0 for no limit.
  WallTime version = 0;     // It is the time of the change.

  void fields(auto& archive) { archive(value, version); }
  // Returns true if it has changed. Equal versions are ordered by value, so that all hosts agree.
  bool merge(const Setting& other) {
    const bool is_newer = std::pair(other.version, other.value) > std::pair(version, value);
    if (is_newer) *this = other;
    return is_newer;
  }
};

struct NamespaceSettings {
  std::string name;
  Setting quota_bytes;
  Setting ttl_ns;

  void fields(auto& archive) { archive(name, quota_bytes, ttl_ns); }
  bool merge(const NamespaceSettings& other) {
    const bool has_new_quota = quota_bytes.merge(other.quota_bytes);
    return ttl_ns.merge(other.ttl_ns) || has_new_quota;
  }
  [[nodiscard]] bool has_limits() const { return quota_bytes.value != 0 || ttl_ns.value != 0; }
  [[nodiscard]] WallTime changed_at() const {
    return std::max(quota_bytes.version, ttl_ns.version);
  }
};

// This is a ModelIdentity as it is stored.
struct IdentityRecord {
  WallTime recorded_at = 0;
  // These are the namespace, the model, and then each field's name and value.
  std::vector<std::string> texts;

  void fields(auto& archive) { archive(recorded_at, texts); }
};

}  // namespace npukit::store
