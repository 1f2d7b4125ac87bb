// Every get, view and lease takes this one walk over the tiers after a miss in the pool.
#pragma once

#include <functional>

#include "store/cache/cache.h"
#include "store/cache/hot_keys.h"
#include "store/core/copy/plan.h"

namespace npukit::store {

// Counts gets that missed.
void count_misses(const Pool& pool, std::uint64_t keys);
// Returns why a key is a miss, as far as the pool and the search for its copies can tell.
KeyState reason_for_miss(const Cache& cache, std::string_view key, std::uint32_t index,
                         const Locations& where);

// A walk's items are gets, which accept only a value of their size, or keys, which accept any.
inline std::string_view key_of(std::string_view key) { return key; }
inline std::string_view key_of(const GetItem& item) { return item.key; }
inline std::optional<std::uint64_t> wanted_size(std::string_view /*key*/) { return std::nullopt; }
inline std::optional<std::uint64_t> wanted_size(const GetItem& item) {
  return total_size(item.pieces).value_or(0);
}

// Tracks the copies that one walk has yet to try.
class Attempts {
 public:
  // Each call gets all the keys whose next copy is at one source.
  using Attempt = std::function<void(Tier&, Source&, Indices)>;

  Attempts(const Locations& where, std::size_t keys) : where_(where), tried_(keys), sizes_(keys) {}

  // Picks the key's next copy of that size, whose source is not down, for the coming round.
  void choose_next(std::uint32_t key, std::optional<std::uint64_t> size);
  // Tries the chosen copies at all their sources in parallel. Returns false if none was chosen.
  bool run_round(const Attempt& attempt);
  // Each round with a silent source costs the transport's timeout, so only two are allowed.
  void note_unreachable();
  [[nodiscard]] bool is_out_of_time() const;

  // Moves a local source's values into the pool in steps, and calls `read` for each step while the
  // next is being moved. It stops if the source does not answer.
  void restore_in_steps(Cache& cache, Tier& tier, Keys keys, Indices indices,
                        const std::function<void(Indices)>& read) const;
  [[nodiscard]] std::uint64_t size_of(std::uint32_t key) const { return sizes_[key]; }

 private:
  const Locations& where_;
  std::vector<std::uint32_t> tried_;
  std::vector<std::uint64_t> sizes_;
  std::vector<const Location*> chosen_;
  bool round_was_slow_ = false;
  int silent_rounds_ = 0;
};

// A caller that has located some keys already passes this.
struct Located {
  std::vector<std::uint32_t> indices;
  Locations where;
};

// Reads each item from the nearest tier that has it. A source that fails costs its copy, and when
// none is left the item is a miss. Both functions give a Result for each of the items that they
// get:
//   from_pool(items, flow)           reads the pool's memory, and counts its hits as `flow`;
//   from_source(tier, source, items) reads one source, and may run beside a call for another.
template <typename Item, typename FromPool, typename FromSource>
auto read_through_tiers(Cache& cache, std::span<const Item> items, FromPool from_pool,
                        FromSource from_source, const Located* located = nullptr) {
  auto results = from_pool(items, Flow::MemoryHit);
  const auto is_missing = [&](std::uint32_t i) { return is_miss(results[i]); };
  const std::vector<std::uint32_t> missing = indices_where(items.size(), is_missing);
  const auto count = [&](Indices misses, const Locations& where) {
    count_misses(cache.pool, misses.size());
    cache.look_ups.count_reasons(misses.size(), [&](std::uint64_t n) {
      return reason_for_miss(cache, key_of(items[misses[n]]), misses[n], where);
    });
  };
  if (missing.empty()) return results;
  if (!cache.has_other_tiers()) {
    count(missing, {});
    return results;
  }

  std::vector<std::string_view> keys(items.size());
  for (const std::uint32_t i : missing) keys[i] = key_of(items[i]);
  std::optional<Locations> fresh;
  if (located == nullptr || located->indices != missing) {
    fresh = cache.locate(keys, missing, Copies::Nearest, TimeoutKind::Transfer);
  }
  const Locations& where = fresh ? *fresh : located->where;
  for (const std::uint32_t i : missing) {
    const std::optional<std::uint64_t> size = wanted_size(items[i]);
    const auto fits = [&](const Location& copy) { return copy.info.size == size; };
    if (size && !where.of(i).empty() && std::ranges::none_of(where.of(i), fits)) {
      results[i] = size_mismatch(where.of(i).front().info.size, *size);
    }
  }

  Attempts attempts(where, items.size());
  const auto read_source = [&](Tier& tier, Source& source, Indices indices) {
    if (indices.empty()) return;
    scatter(from_source(tier, source, pick(items, indices)), indices, std::span(results));
    Traffic::Flow hits;
    std::vector<std::string_view> read;
    for (const std::uint32_t i : indices) {
      if (!results[i]) continue;
      hits = {hits.values + 1, hits.bytes + attempts.size_of(i)};
      read.push_back(keys[i]);
    }
    if (!source.is_local) note_remote_reads(cache.pool, cache.space.id, read);
    cache.pool.metrics.count(source.is_local ? Flow::DiskHit : Flow::RemoteHit, hits.values,
                             hits.bytes);
  };
  const auto attempt = [&](Tier& tier, Source& source, Indices indices) {
    if (!source.is_local) return read_source(tier, source, indices);
    attempts.restore_in_steps(cache, tier, keys, indices, [&](Indices step) {
      scatter(from_pool(pick(items, step), Flow::DiskHit), step, std::span(results));
      // What the pool has no space for comes straight from the source.
      std::vector<std::uint32_t> left;
      std::ranges::copy_if(step, std::back_inserter(left), is_missing);
      read_source(tier, source, left);
    });
  };
  do {
    for (const std::uint32_t i : missing) {
      if (results[i]) continue;
      // A copy can have changed its size since it was located.
      const std::optional<std::uint64_t> size = wanted_size(items[i]);
      if (is_missing(i) || (size && results[i].error().code == ErrorCode::SizeMismatch)) {
        attempts.choose_next(i, size);
      }
    }
    if (!attempts.run_round(attempt)) break;
    for (const std::uint32_t i : missing) {
      if (results[i] || !is_unreachable(results[i].error())) continue;
      results[i] = no_such_key();
      attempts.note_unreachable();
    }
  } while (!attempts.is_out_of_time());

  count(indices_where(items.size(), is_missing), where);
  return results;
}

}  // namespace npukit::store
