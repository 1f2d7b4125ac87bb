// The calls of npukit/pool.h. Their records are the dataclasses of npukit.records.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <cmath>

#include "base/size.h"
#include "calls.h"
#include "module.h"
#include "values.h"

namespace npukit::python {

using namespace nb::literals;

std::uint64_t size_from(nb::handle size) {
  if (!nb::isinstance<nb::str>(size)) return unsigned_from(size);
  return unwrap(parse_size(nb::cast<std::string>(size)));
}

std::chrono::milliseconds duration_from(double seconds) {
  constexpr double kMaxSeconds = 1e9;
  const double bounded = std::isnan(seconds) ? -1 : std::clamp(seconds, -1.0, kMaxSeconds);
  return std::chrono::milliseconds(std::llround(bounded * 1000));
}

nb::object wrap_stats(const PoolStats& stats) {
  const nb::list arenas = to_list(stats.arenas, [](const ArenaStats& arena) {
    return record("ArenaStats")(arena.capacity_bytes, arena.free_bytes, arena.numa_node,
                                arena.reserved_huge_pages);
  });
  return record("PoolStats")(
      "objects"_a = stats.objects, "used_bytes"_a = stats.used_bytes,
      "capacity_bytes"_a = stats.capacity_bytes, "free_bytes"_a = stats.free_bytes,
      "index_bytes"_a = stats.index_bytes, "max_objects"_a = stats.max_objects,
      "clients"_a = stats.clients, "pinned_objects"_a = stats.pinned_objects, "puts"_a = stats.puts,
      "hits"_a = stats.hits, "misses"_a = stats.misses, "lookup_keys"_a = stats.lookup_keys,
      "lookup_hits"_a = stats.lookup_hits, "evictions"_a = stats.evictions,
      "recoveries"_a = stats.recoveries, "kept"_a = stats.kept, "arenas"_a = nb::tuple(arenas));
}

void bind_pool(nb::module_& module) {
  module.def(
      "parse_size", [](const std::string& text) { return unwrap(parse_size(text)); }, "text"_a,
      "Bytes from text such as '28G' or '2.5 GiB'. All units are powers of 1024.");

  module.def(
      "create_pool",
      [](const std::optional<std::string>& pool, nb::handle size, std::uint64_t max_objects) {
        const std::uint64_t bytes = size_from(size);
        unwrap(without_gil([&] { return create_pool(pool.value_or(""), bytes, max_objects); }));
      },
      "pool"_a = nb::none(), nb::kw_only(), "size"_a, "max_objects"_a = 0,
      "Makes a kept pool of fixed capacity.");

  module.def(
      "destroy_pool",
      [](const std::optional<std::string>& pool, bool force) {
        const std::string name = unwrap(resolve_pool_name_for_removal(pool));
        unwrap(without_gil([&] { return destroy_pool(name, force); }));
      },
      "pool"_a = nb::none(), nb::kw_only(), "force"_a = false,
      "Frees a pool. Without force, one that has clients is refused.");

  module.def(
      "list_pools",
      [] {
        const PythonFunction listing = record("PoolListing");
        return to_list(unwrap(without_gil(list_pools)), [&](const PoolListing& pool) {
          return listing(pool.name, to_string(pool.state), pool.kept, pool.clients,
                         pool.capacity_bytes, pool.problem);
        });
      },
      "Every pool of the host, by name.");
}

}  // namespace npukit::python
