// Namespaces and their hit rates, as `namespace`, `stats`, `top` and `why` show them.
#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "cli/output.h"
#include "cli/store/commands.h"

namespace npukit::cli {

// Look-ups include ranks and retries, so tokens stand in their place where connectors count them.
// Gets never count, since an engine gets only what it has found.
struct HitRate {
  // It covers the time since `before`, or else the namespace's whole life.
  static HitRate of(const NamespaceStats& now, const NamespaceStats& before = {});

  HitRate& operator+=(const HitRate& other);
  [[nodiscard]] std::optional<double> share() const;
  // Returns "23.1% of tokens", "80.0% of look-ups" or "-".
  [[nodiscard]] std::string text() const;
  // Sets `name` to the share, and `name`_of to "tokens" or "lookups". Both may be null.
  void add_to(Json& report, const std::string& name) const;

  std::uint64_t lookup_keys = 0;
  std::uint64_t lookup_hits = 0;
  std::uint64_t asked_tokens = 0;
  std::uint64_t served_tokens = 0;
};

// A total starts again with its agent or its namespace.
inline std::uint64_t growth(std::uint64_t before, std::uint64_t now) {
  return now >= before ? now - before : now;
}

// Returns the store's own namespace if the user named one, and otherwise all.
Result<std::vector<NamespaceStats>> shown_namespaces(Store& store, const NamespaceName& named);

Json namespace_json(const NamespaceStats& space);
// Returns "a quota of 8 GiB, and no expiry", for example.
std::string describe_limits(const NamespaceStats& space);
std::string size_or_dash(std::uint64_t bytes);
// Returns "1h30m" or "500ms", which parse_duration reads.
std::string format_duration(std::chrono::milliseconds time);

}  // namespace npukit::cli
