// Every value has the time of its put, and every removal the time of its call. A removal takes only
// the values that were put by then. So it can be applied late, twice or out of order, in any tier.
#pragma once

#include <cstring>
#include <optional>
#include <type_traits>

#include "store/core/clock.h"
#include "store/core/digest.h"

namespace npukit::store {

struct Removal {
  enum class Of : std::uint64_t { Key, Namespace, Everything };

  Of of = Of::Key;
  Digest target;  // For a namespace, the low half is its id.
  WallTime time = 0;

  static Removal of_key(const Digest& key, WallTime time) { return {Of::Key, key, time}; }
  static Removal of_namespace(NamespaceId space, WallTime time) {
    return {Of::Namespace, {space}, time};
  }
  static Removal of_everything(WallTime time) { return {Of::Everything, {}, time}; }

  // Files, the wire and the directory hold these bytes.
  [[nodiscard]] std::string_view bytes() const {
    return {reinterpret_cast<const char*>(this), sizeof *this};
  }
  static std::optional<Removal> parse(std::string_view bytes) {
    Removal removal;
    if (bytes.size() != sizeof removal) return std::nullopt;
    bytes.copy(reinterpret_cast<char*>(&removal), sizeof removal);
    const bool is_sound =
        removal.of <= Of::Everything && removal.time >= 0 && removal.time < kEndOfTime;
    return is_sound ? std::optional(removal) : std::nullopt;
  }
};
static_assert(sizeof(Removal) == 32 && std::has_unique_object_representations_v<Removal>);

using Removals = std::span<const Removal>;

enum class RemovalScope : std::uint8_t {
  Memory,  // The value has moved to disk.
  ThisHost,
  Cluster,
};

}  // namespace npukit::store
